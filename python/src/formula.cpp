// Traces Python functions into formulas.
#include "formula.hpp"

#include <nanobind/stl/string.h>

#include "stoker/ops/elementwise.hpp"

namespace stoker::python {
namespace {

using namespace nb::literals;

/// Those that must be given by position, or `fallback` if there may be any number.
std::size_t count_arguments(nb::handle function, std::size_t fallback) {
  const nb::object inspect = nb::module_::import_("inspect");
  const nb::object kinds = inspect.attr("Parameter");
  std::size_t count = 0;
  for (const nb::handle parameter :
       inspect.attr("signature")(function).attr("parameters").attr("values")()) {
    const nb::object kind = parameter.attr("kind");
    if (kind.is(kinds.attr("VAR_POSITIONAL"))) return std::max(count, fallback);
    const bool by_position =
        kind.is(kinds.attr("POSITIONAL_ONLY")) || kind.is(kinds.attr("POSITIONAL_OR_KEYWORD"));
    if (by_position && parameter.attr("default").is(kinds.attr("empty"))) ++count;
  }
  return count;
}

Expr power(const Expr& base, nb::handle exponent) {
  std::int32_t n = 0;
  if (nb::isinstance<nb::int_>(exponent) && nb::try_cast(exponent, n)) return pow_int(base, {n});
  return pow(base, to_expr(exponent));
}

void bind_expr(nb::module_& module) {
  nb::class_<Expr> type(module, "Expr", "A symbolic scalar, which a traced function computes with.",
                        nb::is_final());
  using Binary = Expr (*)(const Expr&, const Expr&);
  const auto define = [&](const char* name, const char* reflected, Binary function) {
    type.def(name, [function](const Expr& a, nb::handle b) { return function(a, to_expr(b)); });
    if (reflected == nullptr) return;
    type.def(reflected,
             [function](const Expr& b, nb::handle a) { return function(to_expr(a), b); });
  };
  define("__add__", "__radd__", add);
  define("__sub__", "__rsub__", sub);
  define("__mul__", "__rmul__", mul);
  define("__truediv__", "__rtruediv__", div);
  define("__mod__", "__rmod__", remainder);
  define("__and__", "__rand__", [](const Expr& a, const Expr& b) { return where(a, b != 0, 0); });
  define("__or__", "__ror__", [](const Expr& a, const Expr& b) { return where(a, 1, b != 0); });
  define("__eq__", nullptr, eq);
  define("__ne__", nullptr, ne);
  define("__lt__", nullptr, lt);
  define("__le__", nullptr, le);
  define("__gt__", nullptr, gt);
  define("__ge__", nullptr, ge);
  type.def("__pow__", power)
      .def("__rpow__", [](const Expr& b, nb::handle a) { return pow(to_expr(a), b); })
      .def("__neg__", [](const Expr& x) { return -x; })
      .def("__pos__", [](const Expr& x) { return x; })
      .def("__abs__", [](const Expr& x) { return abs(x); })
      .def("__invert__", [](const Expr& x) { return x == 0; })
      .def("__bool__", [](const Expr&) -> bool {
        refuse("a symbolic value has no truth value; choose with stoker.ops.where");
      });
  // Makes NumPy's scalars leave their operators to ours.
  type.attr("__array_ufunc__") = nb::none();
}

nb::object call_formula(nb::pointer_and_handle<Formula> self, const nb::args& inputs,
                        nb::handle out, nb::handle contract) {
  // Never released: it is needed for as long as the process.
  static const nb::handle fused_expr =
      nb::object(nb::module_::import_("stoker.ops").attr("fused_expr")).release();
  return fused_expr(*inputs, "expr"_a = self.h, "out"_a = out, "contract"_a = contract);
}

}  // namespace

bool is_symbolic(nb::handle object) {
  static const nb::handle type = nb::type<Expr>();
  return object.type().is(type);
}

Expr to_expr(nb::handle object) {
  if (is_symbolic(object)) return nb::cast<Expr>(object);
  double constant = 0;
  if (nb::hasattr(object, "__dlpack__") || !nb::try_cast(object, constant)) {
    refuse("a formula computes with its arguments and with numbers, got " + class_name(object));
  }
  return constant;
}

Formula to_formula(nb::handle source, std::size_t inputs) {
  if (nb::isinstance<Formula>(source)) return nb::cast<Formula>(source);
  if (nb::isinstance<nb::str>(source)) return Formula::parse(nb::cast<std::string>(source));
  if (!nb::isinstance<nb::callable>(source)) {
    refuse("expected a function or its text, got " + class_name(source));
  }
  return {count_arguments(source, inputs), [&](std::span<const Expr> symbols) {
            nb::list arguments;
            for (const Expr& symbol : symbols)
              arguments.append(nb::cast(symbol, nb::rv_policy::copy));
            return to_expr(source(*arguments));
          }};
}

void bind_formulas(nb::module_& module) {
  bind_expr(module);
  nb::class_<Formula>(module, "Formula", "A traced scalar function. Call it on tensors.")
      .def("__call__", call_formula, "inputs"_a, "out"_a = nb::none(), "contract"_a = nb::none())
      .def("__repr__", [](const Formula& self) { return "Formula(" + to_string(self) + ")"; });
  module.def("fuse", to_formula, "function"_a, "inputs"_a = 1,
             "Traces a scalar function, or parses its text, into a formula that runs as one "
             "kernel. `inputs` is how many a function with *args is given.");
}

}  // namespace stoker::python
