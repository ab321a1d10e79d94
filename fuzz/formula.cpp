#include "core/fail.hpp"
#include "expr/graph.hpp"
#include "harness.hpp"
#include "ops/records.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker {

/// Formulas name only these operators, and the built-in table would bring in every backend.
experimental::Table& experimental::table() {
  static Table& elementwise = *[] {
    auto* built = new Table;
    for (Operator& op : ops::elementwise_operators()) built->add(std::move(op));
    return built;
  }();
  return elementwise;
}

/// A call of each operator that takes one in this form.
std::vector<std::string> fuzz::seeds() {
  std::vector<std::string> formulas{"clamp(mul(silu(x0), add(x7, -0.5e1)), -1, max=+1)"};
  for (const experimental::Operator* op : experimental::table().operators()) {
    std::string arguments;
    for (std::size_t i = 0; i < op->inputs.size(); ++i) arguments += text(",x{}", i);
    for (const auto& parameter : op->parameters) arguments += text(",{}=2", parameter.name);
    try {
      parse(formulas.emplace_back(text("{}({})", op->name, arguments.substr(1))));
    } catch (const Error&) {
      formulas.pop_back();
    }
  }
  return formulas;
}

void fuzz::parse(std::string_view input) {
  expect(Formula::parse(input).graph().nodes.size() <= expr::Graph::kMaxNodes,
         "a formula keeps its limit");
}

}  // namespace stoker
