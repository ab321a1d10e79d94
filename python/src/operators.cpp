// Makes a Python function of each operator record.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>
#include <new>

#include "formula.hpp"
#include "operator_call.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::python {
namespace {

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

/// As in "softmax(x, *, dim=-1, out=None, contract=None)".
std::string signature_of(const Operator& op) {
  std::string text = op.name + "(";
  for (auto input = op.inputs.begin(); input != op.inputs.end(); ++input) {
    // Python allows no default before a required input. There, `None` must be given.
    const bool has_default = std::all_of(input, op.inputs.end(), std::mem_fn(&Input::optional));
    text += input->name + (has_default ? "=None, " : ", ");
  }
  text += op.variadic ? "*more, " : "*, ";
  for (const Parameter& parameter : op.parameters) {
    if (std::ranges::count(op.inputs, parameter.name, &Input::name) > 0) continue;
    const experimental::Value initial = parameter.get(op.make_options(nullptr).get());
    text += parameter.name + "=" + nb::repr(std::visit(ToPython{}, initial)).c_str() + ", ";
  }
  if (op.aliasing != experimental::Aliasing::updates) text += "out=None, ";
  return text + "contract=None)";
}

/// `self` is a capsule of the record. nanobind's own dispatch would first gather the arguments
/// into a tuple and a dict, which costs as much as a small kernel.
PyObject* call_operator(PyObject* self, PyObject* const* values, Py_ssize_t positional,
                        PyObject* keywords) {
  try {
    const auto& op = *static_cast<const Operator*>(PyCapsule_GetPointer(self, nullptr));
    if (std::any_of(values, values + positional, is_symbolic)) {
      return trace_call(op, values, positional, keywords).release().ptr();
    }
    return OperatorCall(op, values, positional, keywords).run().release().ptr();
  } catch (const Error& error) {
    set_python_error(error);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

nb::object make_function(const Operator& op) {
  // Python keeps pointers to both, for as long as the process. It reads the signature up to "--".
  const auto* manual = new std::string(signature_of(op) + "\n--\n\n" + op.summary);
  // The flags tell Python the real type. A cast through this one draws no warning.
  const auto untyped = reinterpret_cast<void (*)()>(&call_operator);
  auto* definition = new PyMethodDef{op.name.c_str(), reinterpret_cast<PyCFunction>(untyped),
                                     METH_FASTCALL | METH_KEYWORDS, manual->c_str()};
  return nb::steal(
      PyCFunction_NewEx(definition, nb::capsule(&op).ptr(), nb::str("stoker.ops").ptr()));
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::dict functions;
  for (const Operator* op : experimental::table().operators()) {
    functions[op->name.c_str()] = make_function(*op);
  }
  module.attr("operators") = functions;
}

}  // namespace stoker::python
