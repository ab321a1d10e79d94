// What the parts of the Python module share.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "stoker/error.hpp"
#include "stoker/tensor.hpp"

namespace stoker::python {

namespace nb = nanobind;

/// `stoker.Tensor`.
struct TensorObject {
  Tensor tensor;
  /// False over memory that its owner lent for reading only.
  bool writable = true;
};

/// Null unless `object` is a `stoker.Tensor`. This and `to_object` spare each operator call the
/// search for the type that `nb::cast` makes.
const TensorObject* as_tensor(nb::handle object);
nb::object to_object(Tensor&& tensor);

/// Python names devices by text. Each name has one handle, which lasts as long as the process.
const Device& device_named(std::string_view name);

/// A view of a `stoker.Tensor`, or of any array with DLPack or the buffer protocol. On CUDA,
/// the default stream waits for the work that the array's library has queued.
TensorObject import_tensor(nb::handle object);

/// From a sequence of integers.
Dims to_dims(nb::handle sequence);
nb::tuple to_tuple(const Dims& dims);

std::string class_name(nb::handle object);

void set_python_error(const Error& error);

[[noreturn]] inline void refuse(const std::string& message) {
  throw Error(ErrorCode::invalid_argument, message);
}

void bind_tensor(nb::module_& module);
void bind_formulas(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_records(nb::module_& module);
void bind_framework(nb::module_& module);
void bind_tape(nb::module_& module);
void bind_model(nb::module_& module);

}  // namespace stoker::python
