#include "runtime/gradients/rules.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "core/dtypes.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "ops/elementwise.hpp"
#include "runtime/calls/call.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::gradients {
namespace {

constexpr std::array kFamilies{
    movement_rules, reduction_rules, product_rules, attention_rules, convolution_rules,
};

constexpr std::string_view kGivesIndices = "Its results are indices";
const std::map<std::string_view, std::string_view> kReasons{
    {"argmax", kGivesIndices},
    {"argmin", kGivesIndices},
    {"nonzero", kGivesIndices},
    {"sample", kGivesIndices},
    {"quantize", "Its results are codes and their scales"},
    {"dequantize", "Quantised weights and their scales are constants"},
    {"adamw_update", "It is a step of the optimiser, which follows the backward pass"},
};

bool is_identity(const expr::Derivative& derivative) {
  return derivative.reads.empty() && derivative.formula.graph().nodes.size() == 1;
}

}  // namespace

experimental::Operator with_rule(experimental::Operator op) {
  static const Rules rules = [] {
    Rules all;
    for (const auto family : kFamilies) std::ranges::copy(family(), std::back_inserter(all));
    return all;
  }();
  if (const auto rule = std::ranges::find(rules, op.name, &Rule::op); rule != rules.end()) {
    op.gradient = rule->make;
  } else if (const auto reason = kReasons.find(op.name); reason != kReasons.end()) {
    op.why_no_gradient = reason->second;
  } else if (op.name.ends_with("_backward") && !op.formula) {
    op.why_no_gradient = "It computes a gradient itself, and a tape takes only first derivatives";
  }
  return op;
}

Pullback of_formula(Forward& call) {
  const experimental::BoundFormula bound = call.op->formula(call);
  const expr::Graph& graph = bound.formula.graph();
  std::vector<Tensor> saved(graph.inputs);
  for (std::size_t i = 0; i < graph.inputs; ++i) {
    if (!call.wants(i)) continue;
    for (const std::size_t read : graph.derivative(i).reads) saved[read] = call.save_input(read);
  }
  return [bound, saved](Backward& back) {
    for (std::size_t i = 0; i < saved.size(); ++i) {
      if (!back.wants(i)) continue;
      const expr::Derivative& derivative = bound.formula.graph().derivative(i);
      if (!derivative.formula.defined()) continue;
      if (is_identity(derivative) || back.shape(i) != back.g().shape()) {
        back.give(i, times_derivative(bound, i, saved, back.g(), back.contract()));
      } else {
        times_derivative(bound, i, saved, back.g(), back.contract(), back.destination(i));
      }
    }
  };
}

Tensor times_derivative(const experimental::BoundFormula& formula, std::size_t input,
                        std::span<const Tensor> inputs, const Tensor& g, const Contract& contract,
                        Tensor out) {
  const expr::Derivative& derivative = formula.formula.graph().derivative(input);
  if (!derivative.formula.defined()) return {};
  if (is_identity(derivative) && !out.defined()) return g;
  std::vector<const Tensor*> operands;
  operands.reserve(Formula::kMaxInputs);
  for (const std::size_t read : derivative.reads) operands.push_back(&inputs[read]);
  const ops::FusedOptions options{.expr = derivative.formula, .parameters = formula.parameters};
  if (operands.size() < Formula::kMaxInputs) {
    operands.push_back(&g);
    call_many<"fused_expr">({&out, 1}, operands, &options, contract);
  } else {
    Tensor slope;
    call_many<"fused_expr">({&slope, 1}, operands, &options, contract);
    call_many<"mul">({&out, 1}, InputList{&slope, &g}, nullptr, contract);
  }
  return out;
}

void expect_constant(const Forward& call, std::size_t input) {
  require(!call.wants(input), "{} has no gradient, but comes of a watched tensor",
          call.op->input(input).name);
}

Tensor zeros(const Device& device, DType dtype, const Dims& shape) {
  const Tensor zero = Tensor::empty(device, dtype, {});
  fill(zero, {0});
  return zero.broadcast_to(shape);
}

Tensor counting(const Device& device, std::int64_t count) {
  std::vector<std::int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return Tensor::from_host(device, {count}, numbers);
}

Tensor reshaped(const Tensor& x, const Dims& shape) {
  return (reshaped_strides(x, shape) ? x : copy(x)).reshape(shape);
}

DType sum_dtype(const Backward& back, std::size_t input, DType terms) {
  return is_half(terms) && back.kept_as(input) == DType::f32 ? DType::f32 : terms;
}

Tensor sum_so_far(Backward& back, std::size_t input, const Tensor& addend) {
  const Tensor sum = back.take_sum(input, addend.dtype());
  return sum.defined() ? sum : zeros(addend.device(), addend.dtype(), back.shape(input));
}

}  // namespace stoker::gradients
