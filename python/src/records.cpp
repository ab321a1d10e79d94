// What the operator records say, as plain Python objects, for the stubs and for `stoker.torch`.
#include "records.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "operator_call.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::python {
namespace {

using namespace nb::literals;
using experimental::Aliasing;
using experimental::Input;
using experimental::Operator;
using experimental::Parameter;

struct ToPython {
  nb::object operator()(std::monostate) const { return nb::none(); }
  nb::object operator()(const experimental::Integers& list) const {
    return nb::tuple(nb::cast(list));
  }
  nb::object operator()(const auto& value) const { return nb::cast(value); }
};

nb::object default_of(const Operator& op, const Parameter& parameter) {
  return std::visit(ToPython{}, parameter.get(op.make_options(nullptr).get()));
}

/// Python allows no default before a required input. There, `None` must be given.
bool has_default(const Operator& op, std::size_t input) {
  return std::ranges::all_of(std::span(op.inputs).subspan(input), &Input::optional);
}

bool is_also_input(const Operator& op, const Parameter& parameter) {
  return std::ranges::count(op.inputs, parameter.name, &Input::name) > 0;
}

/// As in "softmax(x, *, dim=-1, out=None, contract=None)".
std::string signature_of(const Operator& op) {
  std::string text = op.name + "(";
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    text += op.inputs[i].name + (has_default(op, i) ? "=None, " : ", ");
  }
  text += op.variadic ? "*more, " : "*, ";
  for (const Parameter& parameter : op.parameters) {
    if (is_also_input(op, parameter)) continue;
    text += parameter.name + "=" + nb::repr(default_of(op, parameter)).c_str() + ", ";
  }
  if (op.aliasing != Aliasing::updates) text += "out=None, ";
  return text + "contract=None)";
}

template <class Names>
std::string joined(const Names& names) {
  std::string text;
  for (const auto& name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

std::string docstring_of(const Operator& op) {
  std::vector<std::string_view> dtypes;
  for (const experimental::Signature& signature : op.signatures) {
    const std::string_view name = to_string(signature.front());
    if (std::ranges::count(dtypes, name) == 0) dtypes.push_back(name);
  }
  std::string text = op.summary + ".\n\n";
  text += (op.aliasing == Aliasing::updates ? "Updates: " : "Returns: ") + joined(op.outputs);
  if (op.outputs_asked) text += ", or as many of them as the call makes";
  text += "\nDtypes: " + joined(dtypes);
  if (!op.why_no_gradient.empty()) text += "\nGradient: none. " + op.why_no_gradient + ".";
  return text;
}

/// A parameter tells its type only by what it takes.
const char* kind_of(const Operator& op, const Parameter& parameter) {
  const auto takes = [&](const experimental::Value& value) {
    try {
      parameter.set(op.make_options(nullptr).get(), value);
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  if (takes(true)) return takes(0.5) ? "scalar" : "bool";
  if (takes(0.5)) return "float";
  if (takes(experimental::Integers{1, 1})) return "ints";
  if (takes(std::int64_t{1})) return "int";
  return takes(Formula{}) ? "formula" : "text";
}

nb::list records() {
  const nb::object make = nb::module_::import_("types").attr("SimpleNamespace");
  nb::list all;
  for (const Operator* op : experimental::table().operators()) {
    nb::list inputs;
    for (std::size_t i = 0; i < op->inputs.size(); ++i) {
      const Input& input = op->inputs[i];
      inputs.append(make("name"_a = input.name, "optional"_a = input.optional,
                         "has_default"_a = has_default(*op, i), "packable"_a = input.packable));
    }
    nb::list parameters;
    for (const Parameter& parameter : op->parameters) {
      parameters.append(make("name"_a = parameter.name, "kind"_a = kind_of(*op, parameter),
                             "default"_a = default_of(*op, parameter),
                             "is_also_input"_a = is_also_input(*op, parameter)));
    }
    all.append(make("name"_a = op->name, "summary"_a = op->summary, "doc"_a = docstring_of(*op),
                    "inputs"_a = inputs, "variadic"_a = op->variadic, "parameters"_a = parameters,
                    "outputs"_a = op->outputs, "outputs_vary"_a = op->outputs_asked != nullptr,
                    "updates"_a = op->aliasing == Aliasing::updates,
                    "traceable"_a = op->formula != nullptr));
  }
  return all;
}

/// Each outline is `None`, or a dtype and a shape. So is each output's.
nb::list infer(std::string_view op, const nb::sequence& outlines, const nb::dict& keywords) {
  // A record reads no values, so any aligned address will do.
  static std::int64_t nowhere = 0;
  nb::list inputs;
  for (const nb::handle outline : outlines) {
    if (outline.is_none()) {
      inputs.append(outline);
    } else {
      const DType dtype = parse_dtype(nb::cast<std::string_view>(outline[0]));
      inputs.append(
          to_object(Tensor::wrap(device_named("cpu"), dtype, to_dims(outline[1]), &nowhere)));
    }
  }
  const nb::tuple positional(inputs);
  const Arguments arguments(positional, keywords);
  const OperatorCall call(experimental::table().find(op), arguments.values.data(),
                          positional.size(), arguments.keywords.ptr());
  nb::list outputs;
  for (const experimental::TensorSpec& spec : call.infer()) {
    outputs.append(nb::make_tuple(to_string(spec.dtype), to_tuple(spec.shape)));
  }
  return outputs;
}

}  // namespace

std::string manual_of(const Operator& op) {
  return signature_of(op) + "\n--\n\n" + docstring_of(op);
}

void bind_records(nb::module_& module) {
  module.def("records", records);
  module.def("infer", infer);
}

}  // namespace stoker::python
