// Makes a Python function of each operator record.
#include <nanobind/stl/string.h>

#include <algorithm>

#include "operator_call.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::python {
namespace {

using experimental::Input;
using experimental::Operator;
using experimental::Parameter;

struct ToPython {
  nb::object operator()(std::monostate) const { return nb::none(); }
  nb::object operator()(const Dims& dims) const { return to_tuple(dims); }
  nb::object operator()(const auto& value) const { return nb::cast(value); }
};

/// As in "def softmax(x, *, dim=-1, out=None, contract=None)".
std::string signature_of(const Operator& op) {
  std::string text = "def " + op.name + "(";
  for (const Input& input : op.inputs) text += input.name + (input.optional ? "=None, " : ", ");
  text += "*, ";
  for (const Parameter& parameter : op.parameters) {
    if (std::ranges::count(op.inputs, parameter.name, &Input::name) > 0) continue;
    const experimental::Value initial = parameter.get(op.make_options(nullptr).get());
    text += parameter.name + "=" + nb::repr(std::visit(ToPython{}, initial)).c_str() + ", ";
  }
  if (op.aliasing != experimental::Aliasing::updates) text += "out=None, ";
  return text + "contract=None)";
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::dict functions;
  for (const Operator* op : experimental::table().operators()) {
    const auto call = [op](const nb::args& args, const nb::kwargs& kwargs) {
      return OperatorCall(*op, args, kwargs).run();
    };
    functions[op->name.c_str()] = nb::cpp_function(
        call, nb::name(op->name.c_str()), nb::sig(signature_of(*op).c_str()), op->summary.c_str());
  }
  module.attr("operators") = functions;
}

}  // namespace stoker::python
