// The elementwise operators on symbolic values.
#include "expr/graph.hpp"
#include "stoker/ops/elementwise.hpp"

namespace stoker {

using expr::Primitive;
using expr::traced;

#define STOKER_UNARY(name, domain, summary, formula, exact) \
  Expr name(const Expr& x) { return formula; }
// NOLINTBEGIN(bugprone-macro-parentheses): a and b are names to declare
#define STOKER_BINARY(name, a, b, domain, summary, formula, exact) \
  Expr name(const Expr& a, const Expr& b) { return formula; }
// NOLINTEND(bugprone-macro-parentheses)
#include "stoker/ops/elementwise.def"

Expr where(const Expr& mask, const Expr& a, const Expr& b) {
  return traced(Primitive::select, mask, a, b);
}

}  // namespace stoker
