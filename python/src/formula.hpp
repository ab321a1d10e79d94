#pragma once

#include "binding.hpp"
#include "stoker/expr.hpp"

namespace stoker::python {

/// Whether `object` is a symbolic value, as a traced function's arguments are.
bool is_symbolic(nb::handle object);
/// From a symbolic value or a number.
Expr to_expr(nb::handle object);
/// From a `stoker.Formula`, a text or a function. One that takes `*args` is given `inputs` of them.
Formula to_formula(nb::handle source, std::size_t inputs);

}  // namespace stoker::python
