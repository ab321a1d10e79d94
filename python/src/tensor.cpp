#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "dlpack.hpp"
#include "stoker/packed_weight.hpp"

namespace stoker::python {
namespace {

using namespace nb::literals;

nb::handle tensor_type() {
  static const nb::handle type = nb::type<TensorObject>();
  return type;
}

TensorObject move_to(const TensorObject& self, std::string_view device) {
  const Device& target = device_named(device);
  const bool copied = target.info().name != self.tensor.device().info().name;
  const nb::gil_scoped_release unlocked;
  return {self.tensor.to(target), self.writable || copied};
}

nb::object to_numpy(const TensorObject& self) {
  const DType dtype = self.tensor.dtype();
  if (dtype == DType::bf16 || dtype == DType::f8e4m3) {
    refuse("NumPy has no " + std::string(to_string(dtype)) +
           "; convert first, with stoker.ops.cast(tensor, to=\"f32\")");
  }
  // By the buffer protocol, since older NumPy makes whatever DLPack gives it read-only.
  return nb::module_::import_("numpy").attr("asarray")(to_buffer(move_to(self, "cpu")));
}

/// Gives `type` the shape, dtype and device of what `subject` finds in it, and a `repr` of them.
template <class T, class Subject>
void bind_description(nb::class_<T>& type, Subject subject) {
  type.def_prop_ro("shape", [=](const T& self) { return to_tuple(subject(self).shape()); })
      .def_prop_ro("dtype", [=](const T& self) { return to_string(subject(self).dtype()); })
      .def_prop_ro("device", [=](const T& self) { return subject(self).device().info().name; })
      .def("__repr__", [](nb::handle self) {
        return nb::str(
                   "{0.__class__.__name__}(shape={0.shape}, dtype={0.dtype!r}, "
                   "device={0.device!r})")
            .format(self);
      });
}

void bind_views(nb::class_<TensorObject>& type) {
  using Self = const TensorObject&;
  type.def(
          "reshape",
          [](Self self, const nb::sequence& shape) {
            return TensorObject{self.tensor.reshape(to_dims(shape)), self.writable};
          },
          "shape"_a, "A view with another shape, of which one extent may be -1.")
      .def(
          "transpose",
          [](Self self, int dim0, int dim1) {
            return TensorObject{self.tensor.transpose(dim0, dim1), self.writable};
          },
          "dim0"_a, "dim1"_a, "A view with two axes swapped.")
      .def(
          "slice",
          [](Self self, int dim, std::int64_t begin, std::int64_t end) {
            return TensorObject{self.tensor.slice(dim, begin, end), self.writable};
          },
          "dim"_a, "begin"_a, "end"_a, "A view of positions `begin` to `end - 1` of one axis.")
      .def(
          "broadcast_to",
          [](Self self, const nb::sequence& shape) {
            return TensorObject{self.tensor.broadcast_to(to_dims(shape)), self.writable};
          },
          "shape"_a, "A view that repeats axes of extent 1.")
      .def(
          "as_strided",
          [](Self self, const nb::sequence& shape, const nb::sequence& strides,
             std::int64_t offset) {
            return TensorObject{self.tensor.as_strided(to_dims(shape), to_dims(strides), offset),
                                self.writable};
          },
          "shape"_a, "strides"_a, "offset"_a = 0,
          "Any view of the same memory. Strides and offset count elements.");
}

void bind_exchange(nb::class_<TensorObject>& type) {
  type.def("to", move_to, "device"_a, "A copy on another device, or a view if it is there already.")
      .def("numpy", to_numpy, "A NumPy array: a view of a CPU tensor, or a copy of any other.")
      .def("__array__",
           [](const TensorObject& self, const nb::args& dtype, const nb::kwargs& options) {
             return to_numpy(self).attr("__array__")(*dtype, **options);
           })
      .def("__dlpack__", to_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device);
}

PackedWeight pack_weight(nb::handle weight, std::optional<std::string_view> format) {
  const Tensor tensor = import_tensor(weight).tensor;
  const nb::gil_scoped_release unlocked;
  return pack(tensor, format ? std::optional(parse_format(*format)) : std::nullopt);
}

void bind_packed_weight(nb::module_& module) {
  nb::class_<PackedWeight> type(module, "PackedWeight",
                                "A matrix in the layout that its device multiplies fastest.");
  bind_description(type, std::identity{});
  type.def_prop_ro("format",
                   [](const PackedWeight& self) {
                     return self.format() ? std::optional(to_string(*self.format())) : std::nullopt;
                   })
      .def("transposed", &PackedWeight::transposed,
           "For tied embeddings: the weight [D, V] of a matmul, as the table [V, D].");
  module.def("pack", pack_weight, "w"_a, "format"_a = nb::none(),
             "Packs floats [K, N] for matmul, or with a format, u8 [N, bytes] for matmul_quant.");
}

}  // namespace

const TensorObject* as_tensor(nb::handle object) {
  const bool is_tensor = object.type().is(tensor_type()) && nb::inst_ready(object);
  return is_tensor ? nb::inst_ptr<TensorObject>(object) : nullptr;
}

nb::object to_object(Tensor&& tensor) {
  nb::object object = nb::inst_alloc(tensor_type());
  new (nb::inst_ptr<TensorObject>(object)) TensorObject{std::move(tensor)};
  nb::inst_mark_ready(object);
  return object;
}

Dims to_dims(nb::handle sequence) {
  Dims dims;
  for (const nb::handle item : sequence) {
    std::int64_t value = 0;
    if (PyIndex_Check(item.ptr()) == 0 || !nb::try_cast(item, value)) {
      refuse(std::string("expected 64-bit integers, got ") + nb::repr(sequence).c_str());
    }
    dims.push_back(value);
  }
  return dims;
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list values;
  for (const std::int64_t value : dims) values.append(value);
  return nb::tuple(values);
}

void bind_tensor(nb::module_& module) {
  nb::class_<TensorObject> type(module, "Tensor", "A strided view of memory on a device.",
                                nb::is_final());
  bind_description(type, std::mem_fn(&TensorObject::tensor));
  type.def_prop_ro(
      "strides", [](const TensorObject& self) { return to_tuple(self.tensor.strides()); },
      "In elements.");
  bind_views(type);
  bind_exchange(type);
  module.def("from_dlpack", nb::overload_cast<nb::handle>(import_tensor), "x"_a,
             "A tensor over the memory of a NumPy array, a PyTorch tensor or the like.");
  bind_packed_weight(module);
}

}  // namespace stoker::python
