#include <algorithm>
#include <memory>
#include <utility>

#include "core/fail.hpp"
#include "expr/graph.hpp"

namespace stoker {

using expr::Primitive;
using expr::traced;

Expr expr::make_term(Primitive primitive, std::vector<Expr> operands) {
  std::size_t depth = 0;
  for (const Expr& operand : operands) depth = std::max(depth, operand.term().depth);
  // Checked here, because terms are walked and destroyed by recursion.
  require(depth < Graph::kMaxNodes, "a formula has at most {} steps", Graph::kMaxNodes);
  return Expr(std::make_shared<const Term>(Term{primitive, std::move(operands), 0, depth + 1}));
}

Expr expr::make_leaf(Primitive primitive, const Scalar& constant) {
  return Expr(std::make_shared<const Term>(Term{.primitive = primitive, .constant = constant}));
}

std::vector<Expr> expr::node_values(const Graph& graph, std::span<const Expr> inputs,
                                    std::span<const Scalar> parameters) {
  std::vector<Expr> values;
  for (const auto& [primitive, operands, constant] : graph.nodes) {
    if (primitive == Primitive::input) {
      values.push_back(inputs[operands[0]]);
    } else if (primitive == Primitive::parameter && parameters.empty()) {
      values.push_back(make_leaf(primitive, operands[0]));
    } else if (arity(primitive) == 0) {
      const bool given = primitive == Primitive::parameter;
      values.push_back(make_leaf(Primitive::constant, given ? parameters[operands[0]] : constant));
    } else {
      std::vector<Expr> arguments;
      for (const int operand : std::span(operands).first(arity(primitive))) {
        arguments.push_back(values[operand]);
      }
      values.push_back(make_term(primitive, std::move(arguments)));
    }
  }
  return values;
}

Expr expr::substitute(const Graph& graph, std::span<const Expr> inputs,
                      std::span<const Scalar> parameters) {
  return node_values(graph, inputs, parameters).back();
}

Expr::Expr(double constant) : Expr(expr::make_leaf(Primitive::constant, constant)) {}

Expr operator-(const Expr& x) { return traced(Primitive::neg, x); }
Expr operator+(const Expr& a, const Expr& b) { return traced(Primitive::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return traced(Primitive::sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return traced(Primitive::mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return traced(Primitive::div, a, b); }

Expr operator==(const Expr& a, const Expr& b) { return traced(Primitive::equal, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return (a == b) == 0; }
Expr operator<(const Expr& a, const Expr& b) { return traced(Primitive::less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return traced(Primitive::less_equal, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }

}  // namespace stoker
