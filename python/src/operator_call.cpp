#include "operator_call.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

#include "formula.hpp"
#include "framework.hpp"
#include "stoker/experimental/streams.hpp"
#include "stoker/experimental/table.hpp"
#include "stoker/experimental/trace.hpp"

namespace stoker::python {
namespace {

using experimental::Aliasing;
using experimental::Input;
using experimental::Parameter;
using experimental::Value;

/// Below this many elements, a call ends sooner than the GIL could change hands.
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

Arguments::Arguments(const nb::tuple& positional, const nb::dict& named) : keywords(named.keys()) {
  values.reserve(positional.size() + named.size());
  for (const nb::handle value : positional) values.push_back(value.ptr());
  for (const auto [name, value] : named) values.push_back(value.ptr());
}

OperatorCall::OperatorCall(const experimental::Operator& op, PyObject* const* values,
                           std::size_t positional, PyObject* keywords, Framework* framework)
    : op_(op), framework_(framework), inputs_(few_inputs_.data(), op.inputs.size()) {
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
  if (index == 0) first_input_ = value;
  if (value.is_none()) {
    inputs_[index] = &kLeftOut;
  } else if (const PackedWeight* weight = nullptr;
             op_.input(index).packable && !framework_ && nb::try_cast(value, weight)) {
    inputs_[index] = &experimental::as_operand(*weight);
  } else {
    const TensorObject* object = as_tensor(value);
    if (!object) object = &imported_.emplace_front(import(value));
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
  TensorObject object = import(value);
  if (!object.writable) refuse("its memory is read-only");
  outputs_[index] = std::move(object.tensor);
  given_outputs_[index] = nb::borrow(value);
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

TensorObject OperatorCall::import(nb::handle value) {
  return framework_ ? framework_->borrow(value) : import_tensor(value, side_stream_);
}

std::vector<experimental::TensorSpec> OperatorCall::infer() const try {
  std::vector<const Tensor*> inputs(inputs_.begin(), inputs_.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) inputs[i] = &kLeftOut;
    const bool may_lack = op_.input(i).optional && inputs.size() == op_.inputs.size();
    if (!inputs[i]->defined() && !may_lack)
      refuse("the input " + op_.input(i).name + " is missing");
  }
  const experimental::AnyOptions options =
      options_ || !op_.make_options ? options_ : op_.make_options(nullptr);
  const experimental::Call call{.op = &op_,
                                .device = &inputs[0]->device().implementation(),
                                .inputs = inputs,
                                .option_struct = options.get(),
                                .contract = contract_};
  std::vector<experimental::TensorSpec> outputs(op_.output_count(call));
  op_.infer(call, outputs);
  return outputs;
} catch (const Error& error) {
  throw Error(error.code(), op_.name + ": " + error.what());
}

void OperatorCall::make_outputs_in_framework() {
  std::size_t index = 0;
  for (const experimental::TensorSpec& spec : infer()) {
    take_output(index++, framework_->empty(first_input_, spec));
  }
}

bool OperatorCall::is_long() const {
  const Tensor* first = inputs_[0];
  if (first == nullptr || !first->defined()) return false;
  // A GPU's first call compiles its kernel, and any call may wait for room in the queue.
  if (first->device().info().backend != Backend::cpu) return true;
  bool may_grow = options_ != nullptr;
  for (const Tensor* input : inputs_) {
    if (input == nullptr || !input->defined()) continue;
    if (input->numel() >= kLongCallElements) return true;
    may_grow = may_grow || input->shape() != first->shape();
  }
  if (!may_grow && op_.formula) return false;
  const auto is_large = [](const experimental::TensorSpec& spec) {
    return std::accumulate(spec.shape.begin(), spec.shape.end(), 1.0, std::multiplies<double>()) >=
           kLongCallElements;
  };
  return std::ranges::any_of(infer(), is_large);
}

nb::object OperatorCall::result(std::size_t index) {
  if (given_outputs_[index]) return given_outputs_[index];
  return to_object(std::move(outputs_[index]));
}

nb::object OperatorCall::run() {
  if (framework_ && op_.aliasing != Aliasing::updates) make_outputs_in_framework();
  {
    std::optional<nb::gil_scoped_release> unlocked;
    if (framework_ || is_long()) unlocked.emplace();
    experimental::dispatch(op_, inputs_, std::span(outputs_).first(op_.outputs.size()),
                           {.options = options_.get(), .contract = contract_});
  }
  // That library may go on to read an output, or to reuse an input's memory.
  if (side_stream_) experimental::order_streams(outputs_[0].device(), nullptr, side_stream_);
  std::size_t count = op_.outputs.size();
  while (!outputs_[count - 1].defined()) --count;
  if (count == 1) return result(0);
  nb::list results;
  for (std::size_t i = 0; i < count; ++i) results.append(result(i));
  return nb::tuple(results);
}

}  // namespace stoker::python
