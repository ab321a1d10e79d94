#include "operator_call.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <optional>

#include "formula.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/experimental/trace.hpp"

namespace stoker::python {
namespace {

using experimental::Aliasing;
using experimental::Input;
using experimental::Parameter;
using experimental::Value;

/// Below this many input elements, a call ends sooner than the GIL could change hands.
constexpr std::int64_t kLongCallElements = 1 << 14;

/// Stands for `None`, where a null pointer stands for an input that has not been named.
const Tensor kLeftOut;

/// NumPy's scalars have the buffer protocol, but count as numbers.
bool is_tensor(nb::handle value) { return nb::hasattr(value, "__dlpack__"); }

bool is_list(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
}

std::int64_t to_integer(nb::handle value) {
  std::int64_t integer = 0;
  if (PyIndex_Check(value.ptr()) == 0 || !nb::try_cast(value, integer)) {
    refuse(std::string("expected a 64-bit integer, got ") + nb::repr(value).c_str());
  }
  return integer;
}

/// A list of pairs, such as `pads`, is laid end to end.
experimental::Integers to_integers(nb::handle list) {
  experimental::Integers integers;
  integers.reserve(2 * kMaxRank);
  for (const nb::handle item : list) {
    if (is_list(item) && nb::len(item) == 2) {
      for (const nb::handle half : item) integers.push_back(to_integer(half));
    } else {
      integers.push_back(to_integer(item));
    }
  }
  return integers;
}

/// A function is traced, on `inputs` arguments if it takes any number.
Value to_value(nb::handle value, std::size_t inputs = 1) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::int_>(value)) return to_integer(value);
  if (is_list(value)) return to_integers(value);
  if (nb::isinstance<nb::callable>(value)) return to_formula(value, inputs);
  if (nb::hasattr(value, "item") && !is_tensor(value)) {
    // A NumPy scalar, which gives itself if Python has no such type.
    const nb::object plain = value.attr("item")();
    if (!nb::hasattr(plain, "item")) return to_value(plain);
  }
  refuse("expected a number, a text or a tuple of integers, got " + class_name(value));
}

/// Runs `step`, and names the operator and the argument in any error.
template <class Step>
void for_argument(const experimental::Operator& op, std::string_view name, Step step) {
  try {
    step();
  } catch (const Error& error) {
    throw Error(error.code(), op.name + ": " + std::string(name) + ": " + error.what());
  }
}

}  // namespace

nb::object trace_call(const experimental::Operator& op, PyObject* const* values,
                      std::size_t positional, PyObject* keywords) {
  std::vector<Expr> inputs;
  while (inputs.size() < positional) {
    for_argument(op, op.input(inputs.size()).name, [&] { inputs.push_back(to_expr(*values++)); });
  }
  const experimental::AnyOptions options = op.make_options ? op.make_options(nullptr) : nullptr;
  for (const nb::handle keyword : keywords ? nb::borrow<nb::tuple>(keywords) : nb::tuple()) {
    const auto name = nb::cast<std::string_view>(keyword);
    for_argument(op, name, [&] {
      const auto parameter = std::ranges::find(op.parameters, name, &Parameter::name);
      if (parameter == op.parameters.end()) refuse("in a formula, only parameters go by keyword");
      parameter->set(options.get(), to_value(*values++));
    });
  }
  return nb::cast(experimental::trace(op, inputs, options.get()));
}

OperatorCall::OperatorCall(const experimental::Operator& op, PyObject* const* values,
                           std::size_t positional, PyObject* keywords)
    : op_(op), inputs_(few_inputs_.data(), op.inputs.size()) {
  if (op.variadic && positional == 1 && is_list(values[0])) {
    held_ = nb::tuple(nb::handle(values[0]));
    take_positional({PySequence_Fast_ITEMS(held_.ptr()), nb::len(held_)});
  } else {
    take_positional({values, positional});
  }
  if (!keywords) return;
  values += positional;
  for (const nb::handle keyword : nb::borrow<nb::tuple>(keywords)) {
    const auto name = nb::cast<std::string_view>(keyword);
    for_argument(op, name, [&] { take_keyword(name, *values++); });
  }
}

void OperatorCall::take_positional(std::span<PyObject* const> values) {
  if (values.size() > inputs_.size()) {
    if (!op_.variadic) {
      refuse(op_.name + ": expected at most " + std::to_string(inputs_.size()) + " inputs, got " +
             std::to_string(values.size()) + "; parameters are given by keyword");
    }
    many_inputs_.resize(values.size());
    inputs_ = many_inputs_;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    for_argument(op_, op_.input(i).name, [&] { take_input(i, values[i]); });
  }
}

void OperatorCall::take_keyword(std::string_view name, nb::handle value) {
  const auto input = std::ranges::find(op_.inputs, name, &Input::name);
  const auto parameter = std::ranges::find(op_.parameters, name, &Parameter::name);
  const bool is_parameter = parameter != op_.parameters.end();
  // A name such as kv_len is both: a tensor goes to the input, and a number to the parameter.
  if (input != op_.inputs.end() && (!is_parameter || value.is_none() || is_tensor(value))) {
    take_input(static_cast<std::size_t>(input - op_.inputs.begin()), value);
  } else if (is_parameter) {
    take_parameter(*parameter, value);
  } else if (name == "out") {
    take_outputs(value);
  } else if (name == "contract") {
    take_contract(value);
  } else {
    refuse_keyword();
  }
}

void OperatorCall::take_input(std::size_t index, nb::handle value) {
  if (inputs_[index]) refuse("given twice");
  if (value.is_none()) {
    inputs_[index] = &kLeftOut;
  } else if (const PackedWeight* weight = nullptr;
             op_.input(index).packable && nb::try_cast(value, weight)) {
    inputs_[index] = &experimental::as_operand(*weight);
  } else {
    const TensorObject* object = as_tensor(value);
    if (!object) object = &imported_.emplace_front(import_tensor(value));
    if (op_.aliasing == Aliasing::updates) {
      const auto named = std::ranges::find(op_.outputs, op_.input(index).name);
      if (index == 0 || named != op_.outputs.end()) {
        take_output(index == 0 ? 0 : static_cast<std::size_t>(named - op_.outputs.begin()), value);
      }
    }
    inputs_[index] = &object->tensor;
  }
}

void OperatorCall::take_parameter(const Parameter& parameter, nb::handle value) {
  if (!options_) options_ = op_.make_options(nullptr);
  const auto left_out = std::ranges::count(inputs_, nullptr);
  parameter.set(options_.get(), to_value(value, inputs_.size() - left_out));
}

void OperatorCall::take_contract(nb::handle value) {
  if (!value.is_none() && !nb::try_cast(value, contract_)) {
    refuse("expected a stoker.Contract, got " + class_name(value));
  }
}

void OperatorCall::take_outputs(nb::handle value) {
  if (value.is_none()) return;
  if (op_.aliasing == Aliasing::updates) refuse("this operator updates " + op_.inputs[0].name);
  const std::size_t count = op_.outputs.size();
  if (count == 1 || (op_.outputs_asked && !nb::isinstance<nb::tuple>(value))) {
    take_output(0, value);
  } else if (nb::isinstance<nb::tuple>(value) &&
             (op_.outputs_asked ? nb::len(value) <= count : nb::len(value) == count)) {
    for (std::size_t i = 0; i < nb::len(value); ++i)
      take_output(i, nb::borrow<nb::tuple>(value)[i]);
  } else {
    refuse("expected a tuple of " + std::to_string(count) + " tensors");
  }
}

void OperatorCall::take_output(std::size_t index, nb::handle value) {
  if (value.is_none()) return;
  TensorObject object = import_tensor(value);
  if (!object.writable) refuse("its memory is read-only");
  outputs_[index] = std::move(object.tensor);
  given_outputs_[index] = value;
}

void OperatorCall::refuse_keyword() const {
  std::string known;
  for (const Input& input : op_.inputs) known += input.name + ", ";
  for (const Parameter& parameter : op_.parameters) {
    if (std::ranges::count(op_.inputs, parameter.name, &Input::name) == 0) {
      known += parameter.name + ", ";
    }
  }
  refuse("unknown keyword; expected one of " + known + "out, contract");
}

bool OperatorCall::is_long() const {
  return std::ranges::any_of(
      inputs_, [](const Tensor* input) { return input && input->numel() >= kLongCallElements; });
}

nb::object OperatorCall::result(std::size_t index) {
  if (given_outputs_[index]) return nb::borrow(given_outputs_[index]);
  return to_object(std::move(outputs_[index]));
}

nb::object OperatorCall::run() {
  {
    std::optional<nb::gil_scoped_release> unlocked;
    if (is_long()) unlocked.emplace();
    experimental::dispatch(op_, inputs_, std::span(outputs_).first(op_.outputs.size()),
                           {.options = options_.get(), .contract = contract_});
  }
  std::size_t count = op_.outputs.size();
  while (!outputs_[count - 1].defined()) --count;
  if (count == 1) return result(0);
  nb::list results;
  for (std::size_t i = 0; i < count; ++i) results.append(result(i));
  return nb::tuple(results);
}

}  // namespace stoker::python
