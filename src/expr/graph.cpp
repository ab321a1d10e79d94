#include "expr/graph.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <utility>

#include "core/fail.hpp"

namespace stoker::expr {
namespace {

// clang-format off
constexpr auto kNames = std::to_array<std::string_view>({
    "input", "parameter", "constant",
    "add", "sub", "mul", "fma", "neg", "abs", "relu", "less", "less_equal", "equal", "select",
    "minimum", "maximum", "remainder",
    "div", "sqrt", "rsqrt", "floor", "ceil", "round", "exp", "expm1", "log", "log1p", "sin", "cos",
    "tanh", "erf", "pow", "sigmoid", "normal_cdf",
    "to_f16", "to_bf16"});
// clang-format on
static_assert(kNames.size() == static_cast<std::size_t>(Primitive::to_bf16) + 1);

bool same_step(const Node& a, const Node& b) {
  // By bits, so that 0 and -0 stay apart.
  const auto same_in = [&](DType dtype) {
    return bits_in(dtype, a.constant) == bits_in(dtype, b.constant);
  };
  return a.primitive == b.primitive && a.operands == b.operands && same_in(DType::f64) &&
         same_in(DType::i64);
}

class GraphBuilder {
 public:
  GraphBuilder(std::span<const Expr> arguments, std::vector<Node>& nodes)
      : arguments_(arguments), nodes_(nodes) {}

  int visit(const Term& term) {
    if (const auto seen = visited_.find(&term); seen != visited_.end()) return seen->second;
    Node node{.primitive = term.primitive};
    if (term.primitive == Primitive::constant) {
      node.constant = term.constant;
    } else if (term.operands.empty()) {
      node.operands[0] = static_cast<int>(term.constant.integer());
    }
    const auto is_this = [&](const Expr& x) { return &x.term() == &term; };
    require(term.primitive != Primitive::input || std::ranges::any_of(arguments_, is_this),
            "the formula uses an argument of another formula");
    for (std::size_t i = 0; i < term.operands.size(); ++i) {
      node.operands.at(i) = visit(term.operands[i].term());
    }
    return visited_[&term] = intern(node);
  }

 private:
  int intern(const Node& node) {
    const auto twin =
        std::ranges::find_if(nodes_, [&](const Node& n) { return same_step(n, node); });
    const auto index = static_cast<int>(twin - nodes_.begin());
    if (twin == nodes_.end()) {
      require(nodes_.size() < Graph::kMaxNodes, "a formula has at most {} steps", Graph::kMaxNodes);
      nodes_.push_back(node);
    }
    return index;
  }

  std::span<const Expr> arguments_;
  std::vector<Node>& nodes_;
  std::map<const Term*, int> visited_;
};

}  // namespace

std::string_view to_string(Primitive primitive) {
  return kNames.at(static_cast<std::size_t>(primitive));
}

bool Graph::uses(Primitive primitive) const {
  return std::ranges::count(nodes, primitive, &Node::primitive) > 0;
}

std::uint64_t bits_in(DType compute, const Scalar& value) {
  if (compute == DType::f64) return std::bit_cast<std::uint64_t>(value.real());
  if (compute == DType::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value.real()));
  const bool whole = !value.is_integer() && value.real() >= -0x1p63 && value.real() < 0x1p63;
  const auto bits =
      static_cast<std::uint64_t>(whole ? static_cast<std::int64_t>(value.real()) : value.integer());
  return compute == DType::i32 ? static_cast<std::uint32_t>(bits) : bits;
}

}  // namespace stoker::expr

namespace stoker {

Formula::Formula(std::size_t inputs, const std::function<Expr(std::span<const Expr>)>& function) {
  require(inputs >= 1 && inputs <= kMaxInputs, "a formula takes 1 to {} inputs, got {}", kMaxInputs,
          inputs);
  require(function != nullptr, "a formula needs a function to trace");
  std::vector<Expr> arguments;
  arguments.reserve(inputs);
  for (std::size_t i = 0; i < inputs; ++i) {
    arguments.push_back(expr::make_leaf(expr::Primitive::input, i));
  }
  auto graph = std::make_shared<expr::Graph>();
  graph->inputs = inputs;
  expr::GraphBuilder(arguments, graph->nodes).visit(function(arguments).term());
  graph_ = std::move(graph);
}

const expr::Graph& Formula::graph() const {
  require(graph_ != nullptr, "no formula was given");
  return *graph_;
}

}  // namespace stoker
