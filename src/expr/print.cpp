#include "core/dtypes.hpp"
#include "core/fail.hpp"
#include "expr/graph.hpp"

namespace stoker::expr {
namespace {

/// By its bits, since GLSL has no literal for some values and rounds others to f32.
std::string print_constant(const Scalar& value, DType compute) {
  return text("{}({}{})", is_integer(compute) ? "T" : "from_bits", bits_in(compute, value),
              size_of(compute) == 8 ? "ul" : "u");
}

std::string print_value(const Node& node, DType compute) {
  if (node.primitive == Primitive::input) return text("x[{}]", node.operands[0]);
  if (node.primitive == Primitive::parameter) return text("p[{}]", node.operands[0]);
  if (node.primitive == Primitive::constant) return print_constant(node.constant, compute);
  std::string arguments;
  for (int i = 0; i < arity(node.primitive); ++i) {
    arguments += text("{}t{}", i == 0 ? "" : ", ", node.operands.at(i));
  }
  return text("op_{}({})", node.primitive, arguments);
}

/// Appends nested calls until `out` is `limit` long. Shared steps repeat, so it could be huge.
void describe(const Graph& graph, const Node& node, std::size_t limit, std::string& out) {
  if (out.size() >= limit) return;
  if (arity(node.primitive) == 0) {
    out += node.primitive == Primitive::constant
               ? text("{}", node.constant.real())
               : text("{}{}", node.primitive == Primitive::input ? 'x' : 'p', node.operands[0]);
    return;
  }
  out += to_string(node.primitive);
  for (int i = 0; i < arity(node.primitive); ++i) {
    out += i == 0 ? "(" : ", ";
    describe(graph, graph.nodes[node.operands.at(i)], limit, out);
  }
  out += ')';
}

}  // namespace

const std::string& Graph::source(DType compute) const {
  Printed& printed = printed_.at((is_integer(compute) ? 2 : 0) + size_of(compute) / 8);
  std::call_once(printed.once, [&] {
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      printed.source += text("T t{} = {}; ", i, print_value(nodes[i], compute));
    }
    printed.source += text("return t{};", nodes.size() - 1);
  });
  return printed.source;
}

}  // namespace stoker::expr

namespace stoker {

std::string to_string(const Formula& formula) {
  constexpr std::size_t kLimit = 200;
  std::string out;
  expr::describe(formula.graph(), formula.graph().nodes.back(), kLimit, out);
  return out.size() < kLimit ? out : text("{:.{}}...", out, kLimit);
}

}  // namespace stoker
