// Makes a Python function of each operator record.
#include <algorithm>
#include <new>

#include "formula.hpp"
#include "operator_call.hpp"
#include "records.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::python {
namespace {

using experimental::Operator;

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
  // Python keeps pointers to both, for as long as the process.
  const auto* manual = new std::string(manual_of(op));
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
