#include <algorithm>
#include <memory>
#include <utility>

#include "core/fail.hpp"
#include "expr/graph.hpp"

namespace stoker {

using expr::make_term;
using expr::Primitive;

Expr expr::make_term(Primitive primitive, std::vector<Expr> operands) {
  std::size_t depth = 0;
  for (const Expr& operand : operands) depth = std::max(depth, operand.term().depth);
  // Checked here, because terms are walked and destroyed by recursion.
  require(depth < Graph::kMaxNodes, "a formula has at most {} steps", Graph::kMaxNodes);
  return Expr(std::make_shared<const Term>(Term{primitive, std::move(operands), 0, depth + 1}));
}

Expr::Expr(double constant)
    : term_(std::make_shared<const expr::Term>(expr::Term{.constant = constant})) {}

Expr operator-(const Expr& x) { return make_term(Primitive::neg, {x}); }
Expr operator+(const Expr& a, const Expr& b) { return make_term(Primitive::add, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return make_term(Primitive::sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b) { return make_term(Primitive::mul, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) { return make_term(Primitive::div, {a, b}); }

namespace primitive {

Expr less(const Expr& a, const Expr& b) { return make_term(Primitive::less, {a, b}); }
Expr select(const Expr& condition, const Expr& chosen, const Expr& otherwise) {
  return make_term(Primitive::select, {condition, chosen, otherwise});
}
Expr abs(const Expr& x) { return make_term(Primitive::abs, {x}); }
Expr exp(const Expr& x) { return make_term(Primitive::exp, {x}); }
Expr log1p(const Expr& x) { return make_term(Primitive::log1p, {x}); }
Expr tanh(const Expr& x) { return make_term(Primitive::tanh, {x}); }
Expr erfc(const Expr& x) { return make_term(Primitive::erfc, {x}); }

}  // namespace primitive
}  // namespace stoker
