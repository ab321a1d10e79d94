#include "expr/graph.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <memory>
#include <utility>

#include "core/fail.hpp"

namespace stoker::expr {
namespace {

struct Spelling {
  std::string_view name;
  int arity;
};

// clang-format off
constexpr auto kPrimitives = std::to_array<Spelling>({
    {"input", 0}, {"constant", 0}, {"add", 2}, {"sub", 2}, {"mul", 2}, {"neg", 1}, {"less", 2},
    {"select", 3}, {"div", 2}, {"abs", 1}, {"exp", 1}, {"log1p", 1}, {"tanh", 1}, {"erfc", 1}});
// clang-format on

bool same_step(const Node& a, const Node& b) {
  // By bits, so that 0 and -0 stay apart.
  return a.primitive == b.primitive && a.operands == b.operands &&
         std::bit_cast<std::uint64_t>(a.constant) == std::bit_cast<std::uint64_t>(b.constant);
}

std::string print_constant(double value) {
  if (std::isnan(value)) return "T(op_nan())";
  if (std::isinf(value)) return value < 0 ? "T(-op_infinity())" : "T(op_infinity())";
  return text("T({:.17e})", value);
}

std::string print(const Node& node) {
  if (node.primitive == Primitive::input) return text("x{}", node.operands[0]);
  if (node.primitive == Primitive::constant) return print_constant(node.constant);
  std::string arguments;
  for (int i = 0; i < arity(node.primitive); ++i) {
    arguments += text("{}t{}", i == 0 ? "" : ", ", node.operands.at(i));
  }
  return text("op_{}({})", node.primitive, arguments);
}

class GraphBuilder {
 public:
  static Graph build(std::span<const Expr> arguments, const Expr& result) {
    GraphBuilder builder;
    builder.arguments_ = arguments;
    builder.graph_.inputs = arguments.size();
    const int last = builder.visit(result.term());
    builder.graph_.source += text("return t{};", last);
    return std::move(builder.graph_);
  }

 private:
  int visit(const Term& term) {
    if (const auto seen = visited_.find(&term); seen != visited_.end()) return seen->second;
    Node node{.primitive = term.primitive};
    if (term.primitive == Primitive::constant) node.constant = term.constant;
    if (term.primitive == Primitive::input) {
      node.operands[0] = static_cast<int>(term.constant);
      require(std::ranges::any_of(arguments_, [&](const Expr& x) { return &x.term() == &term; }),
              "the formula uses an argument of another formula");
    }
    for (std::size_t i = 0; i < term.operands.size(); ++i) {
      node.operands.at(i) = visit(term.operands[i].term());
    }
    return visited_[&term] = intern(node);
  }

  int intern(const Node& node) {
    std::vector<Node>& nodes = graph_.nodes;
    const auto twin =
        std::ranges::find_if(nodes, [&](const Node& n) { return same_step(n, node); });
    const auto index = static_cast<int>(twin - nodes.begin());
    if (twin == nodes.end()) {
      require(nodes.size() < Graph::kMaxNodes, "a formula has at most {} steps", Graph::kMaxNodes);
      nodes.push_back(node);
      graph_.source += text("const T t{} = {}; ", index, print(node));
    }
    return index;
  }

  std::span<const Expr> arguments_;
  Graph graph_;
  std::map<const Term*, int> visited_;
};

}  // namespace

std::string_view to_string(Primitive primitive) {
  return kPrimitives.at(static_cast<std::size_t>(primitive)).name;
}

int arity(Primitive primitive) { return kPrimitives.at(static_cast<std::size_t>(primitive)).arity; }

}  // namespace stoker::expr

namespace stoker {

Formula::Formula(std::size_t inputs, const std::function<Expr(std::span<const Expr>)>& function) {
  require(inputs >= 1 && inputs <= kMaxInputs, "a formula takes 1 to {} inputs, got {}", kMaxInputs,
          inputs);
  require(function != nullptr, "a formula needs a function to trace");
  std::vector<Expr> arguments;
  arguments.reserve(inputs);
  for (std::size_t i = 0; i < inputs; ++i) {
    arguments.emplace_back(std::make_shared<const expr::Term>(
        expr::Term{.primitive = expr::Primitive::input, .constant = static_cast<double>(i)}));
  }
  graph_ = std::make_shared<const expr::Graph>(
      expr::GraphBuilder::build(arguments, function(arguments)));
}

std::string to_string(const Formula& formula) { return formula.graph().source; }

const expr::Graph& Formula::graph() const {
  require(graph_ != nullptr, "no formula was given");
  return *graph_;
}

}  // namespace stoker
