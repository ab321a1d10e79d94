#pragma once

#include <array>
#include <forward_list>
#include <span>
#include <vector>

#include "binding.hpp"
#include "stoker/experimental/operator.hpp"

namespace stoker::python {

/// A call on symbolic values, with the arguments that `OperatorCall` takes.
nb::object trace_call(const experimental::Operator& op, PyObject* const* values,
                      std::size_t positional, PyObject* keywords);

/// A call's arguments as vectorcall has them. The tuple and the dict must outlive it.
struct Arguments {
  Arguments(const nb::tuple& positional, const nb::dict& named);

  std::vector<PyObject*> values;
  nb::tuple keywords;
};

class Framework;

/// One call of an operator from Python: matches the arguments with its record, then dispatches.
class OperatorCall {
 public:
  /// As vectorcall has them: `positional` values, then one for each of the tuple `keywords`, if
  /// that is not null. With a `framework`, all tensors are its own.
  OperatorCall(const experimental::Operator& op, PyObject* const* values, std::size_t positional,
               PyObject* keywords, Framework* framework = nullptr);

  /// Checks the call, and gives the dtype and shape of each output that it makes.
  [[nodiscard]] std::vector<experimental::TensorSpec> infer() const;

  /// Gives the output, or a tuple of them. One that the caller supplied comes back as it is.
  nb::object run();

 private:
  void take_positional(std::span<PyObject* const> values);
  void take_keyword(std::string_view name, nb::handle value);
  void take_input(std::size_t index, nb::handle value);
  void take_parameter(const experimental::Parameter& parameter, nb::handle value);
  void take_contract(nb::handle value);
  void take_outputs(nb::handle value);
  void take_output(std::size_t index, nb::handle value);
  [[noreturn]] void refuse_keyword() const;

  TensorObject import(nb::handle value);
  void make_outputs_in_framework();
  [[nodiscard]] bool is_long() const;
  nb::object result(std::size_t index);

  const experimental::Operator& op_;
  Framework* framework_;
  /// The first input, on whose device the framework makes the outputs.
  nb::handle first_input_;
  std::array<const Tensor*, experimental::kMaxInputs> few_inputs_{};
  std::vector<const Tensor*> many_inputs_;
  std::span<const Tensor*> inputs_;
  std::array<Tensor, experimental::kMaxOutputs> outputs_;
  std::array<nb::object, experimental::kMaxOutputs> given_outputs_;
  /// The inputs of a variadic operator, where they came in a list that others could change.
  nb::object held_;
  /// Views of the inputs that came from other libraries.
  std::forward_list<TensorObject> imported_;
  /// The CUDA stream of one of those libraries, if it is not the default one that we launch on.
  void* side_stream_ = nullptr;
  experimental::AnyOptions options_;
  Contract contract_;
};

}  // namespace stoker::python
