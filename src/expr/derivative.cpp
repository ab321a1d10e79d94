// Reverse-mode differentiation of formulas. Where there is no derivative, it follows PyTorch.
#include <algorithm>
#include <numbers>
#include <optional>
#include <utility>

#include "expr/graph.hpp"
#include "stoker/ops/elementwise.hpp"

namespace stoker::expr {
namespace {

using Adjoint = std::optional<Expr>;

bool is_fixed(const Expr& x) {
  return x.term().primitive == Primitive::constant || x.term().primitive == Primitive::parameter;
}

/// Two variables that tie share the gradient. At a bound, as of `clamp`, none of it passes.
Expr unless_beaten(const Expr& beaten, const Expr& own, const Expr& other, const Expr& g) {
  return where(beaten, 0, where(own == other, is_fixed(other) ? 0 : 0.5 * g, g));
}

/// `g` times the derivative of the step `y` by its operand `which`. Nothing if that is 0.
Adjoint pull(const Expr& y, std::size_t which, const Expr& g) {
  const std::vector<Expr>& operands = y.term().operands;
  const Expr& x = operands[which];
  const Expr& a = operands[0];
  const Expr& b = operands[std::min<std::size_t>(1, operands.size() - 1)];
  const Expr& other = which == 0 ? b : a;
  switch (y.term().primitive) {
    case Primitive::add:
    case Primitive::to_f16:
    case Primitive::to_bf16: return g;
    case Primitive::sub: return which == 0 ? g : -g;
    case Primitive::mul:
    case Primitive::fma: return which == 2 ? g : g * other;
    case Primitive::neg: return -g;
    case Primitive::abs: return g * sign(x);
    case Primitive::relu: return where(x <= 0, 0, g);
    case Primitive::select:
      return which == 0 ? Adjoint() : which == 1 ? where(a, g, 0) : where(a, 0, g);
    case Primitive::minimum: return unless_beaten(other < x, x, other, g);
    case Primitive::maximum: return unless_beaten(other > x, x, other, g);
    case Primitive::remainder: return which == 0 ? g : -g * round((a - y) / b);
    case Primitive::div: return which == 0 ? g / b : -g * (y / b);
    case Primitive::sqrt: return 0.5 * g / y;
    case Primitive::rsqrt: return -0.5 * g * y * y * y;
    case Primitive::exp: return g * y;
    case Primitive::expm1: return g * exp(x);
    case Primitive::log: return g / x;
    case Primitive::log1p: return g / (1 + x);
    case Primitive::sin: return g * cos(x);
    case Primitive::cos: return -g * sin(x);
    case Primitive::tanh: return g * (1 - y * y);
    case Primitive::erf: return g * (2 * std::numbers::inv_sqrtpi) * exp(-x * x);
    case Primitive::pow:
      return g * (which == 0 ? where(b == 0, 0, b * pow(a, b - 1))
                             : where((a == 0) * (b >= 0), 0, y * log(a)));
    case Primitive::sigmoid: return g * y * (1 - y);
    case Primitive::normal_cdf:
      return g * (std::numbers::inv_sqrtpi / std::numbers::sqrt2) * exp(-0.5 * x * x);
    case Primitive::input:
    case Primitive::parameter:
    case Primitive::constant:
    case Primitive::less:
    case Primitive::less_equal:
    case Primitive::equal:
    case Primitive::floor:
    case Primitive::ceil:
    case Primitive::round: break;
  }
  return {};
}

/// `g` times the graph's derivative by one of its `arguments`.
Adjoint pull_back(const Graph& graph, std::span<const Expr> arguments, std::size_t input,
                  const Expr& g) {
  const std::vector<Expr> values = node_values(graph, arguments);
  std::vector<Adjoint> adjoints(values.size());
  adjoints.back() = g;
  for (std::size_t at = values.size(); at-- > 0;) {
    const Node& node = graph.nodes[at];
    if (node.primitive == Primitive::input && std::cmp_equal(node.operands[0], input)) {
      return adjoints[at];
    }
    for (int which = 0; adjoints[at] && which < arity(node.primitive); ++which) {
      const Adjoint share = pull(values[at], which, *adjoints[at]);
      Adjoint& sum = adjoints[node.operands.at(which)];
      if (share) sum = sum ? *sum + *share : *share;
    }
  }
  return {};
}

Derivative differentiate(const Graph& graph, std::size_t input) {
  // A first trace shows which inputs are needed, so that the others are neither saved nor read.
  bool is_zero = false;
  const Formula trial(graph.inputs, [&](std::span<const Expr> x) {
    const Adjoint slope = pull_back(graph, x, input, 1);
    is_zero = !slope;
    return slope.value_or(0);
  });
  Derivative derivative;
  if (is_zero) return derivative;
  for (const Node& node : trial.graph().nodes) {
    if (node.primitive == Primitive::input) derivative.reads.push_back(node.operands[0]);
  }
  const std::size_t count = derivative.reads.size();
  derivative.formula = Formula(std::min(count + 1, Formula::kMaxInputs), [&](auto x) {
    // Stand-ins for the inputs that are not read, which must not look like constants.
    std::vector<Expr> arguments(graph.inputs, make_leaf(Primitive::input, 0));
    for (std::size_t i = 0; i < count; ++i) arguments[derivative.reads[i]] = x[i];
    return *pull_back(graph, arguments, input, count < x.size() ? x[count] : 1);
  });
  return derivative;
}

}  // namespace

const Derivative& Graph::derivative(std::size_t input) const {
  const std::scoped_lock lock(differentiating_);
  derivatives_.resize(inputs);
  std::optional<Derivative>& known = derivatives_.at(input);
  if (!known) known = differentiate(*this, input);
  return *known;
}

}  // namespace stoker::expr
