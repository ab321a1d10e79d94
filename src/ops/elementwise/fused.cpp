#include <cmath>

#include "ops/elementwise/common.hpp"
#include "stoker/ops/elementwise.hpp"

namespace stoker::ops {
namespace {

using expr::Primitive;

bool is_mask(DType dtype) { return dtype == DType::boolean || dtype == DType::u8; }

void infer_fused(const Call& call, std::span<TensorSpec> outputs) {
  const std::size_t needed = call.options<FusedOptions>().expr.graph().inputs;
  std::optional<DType> shared;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor& input = call.input(i);
    require(input.defined() || i >= needed, "the formula uses x{}, which was not given", i);
    if (!input.defined()) continue;
    require(i == 0 || call.input(i - 1).defined(), "x{} was given without x{}", i, i - 1);
    if (is_mask(input.dtype())) continue;
    require(is_float(input.dtype()), "x{} must be a float or a mask, got {}", i, input.dtype());
    if (!shared) shared = input.dtype();
    require(input.dtype() == *shared, "x{} is {}, but an input before it is {}", i, input.dtype(),
            *shared);
  }
  require(shared.has_value(), "every input is a mask; one must be a float");
  outputs[0] = {*shared, broadcast_of_inputs(call)};
}

Exact evaluate_step(Primitive primitive, Exact a, Exact b, Exact c) {
  using enum Primitive;
  switch (primitive) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case fma: return a * b + c;
    case neg: return -a;
    case abs: return std::abs(a);
    case relu: return a < 0 ? 0 : a;
    case less: return a < b ? 1 : 0;
    case less_equal: return a <= b ? 1 : 0;
    case equal: return a == b ? 1 : 0;
    case select: return a != 0 ? b : c;
    case minimum: return std::isnan(a) || a < b ? a : b;
    case maximum: return std::isnan(a) || a > b ? a : b;
    case remainder: return floored_remainder(a, b);
    case div: return a / b;
    case sqrt: return std::sqrt(a);
    case rsqrt: return 1 / std::sqrt(a);
    case floor: return std::floor(a);
    case ceil: return std::ceil(a);
    case round: return std::rint(a);
    case exp: return std::exp(a);
    case expm1: return std::expm1(a);
    case log: return std::log(a);
    case log1p: return std::log1p(a);
    case sin: return std::sin(a);
    case cos: return std::cos(a);
    case tanh: return std::tanh(a);
    case erf: return std::erf(a);
    case pow: return std::pow(a, b);
    case sigmoid: return 1 / (1 + std::exp(-a));
    case normal_cdf: return std::erfc(-a / std::sqrt(2.0L)) / 2;
    case to_f16: return round_to(DType::f16, a);
    case to_bf16: return round_to(DType::bf16, a);
    case input:
    case parameter:
    case constant: break;
  }
  return a;
}

Sample fused_sample(std::string_view formula, std::vector<SampleInput> inputs) {
  return sample(std::move(inputs), FusedOptions{Formula::parse(formula)});
}

/// What a plan makes of a chain of calls on halves.
Formula rounding_chain() {
  return fuse([](const Expr& x) {
    return expr::traced(Primitive::to_bf16, x) - expr::traced(Primitive::to_f16, x * 0.25);
  });
}

Samples fused_samples(const Signature& dtypes) {
  const auto x = [&](const Dims& shape) { return random_input(dtypes[0], shape); };
  Samples samples{
      fused_sample("mul(silu(x0), add(x1, 0.5))", {batched(x({3, 700})), batched(x({3, 700}))}),
      fused_sample("sub(mul(relu(x0), x2), tanh(x1))", {x({4, 9}), x({9}), x({4, 1})}),
      fused_sample(
          "where(x0, clamp(x1, max=0.5), mul(x2, le(x1, pow_int(x1, 3))))",
          {index_input(DType::u8, {2, 48}, 3), x({48}), random_input(DType::boolean, {48})}),
      fused_sample("x0", {x({5}), x({2, 1})}), fused_sample("2.5", {x({17})})};
  if (dtypes[0] == DType::f32)
    samples.push_back(sample({x({200})}, FusedOptions{rounding_chain()}));
  return samples;
}

}  // namespace

Exact exact_result(const Formula& formula, std::span<const Exact> inputs) {
  std::vector<Exact> values;
  for (const auto& [primitive, operands, constant] : formula.graph().nodes) {
    const auto [a, b, c] = operands;
    if (primitive == Primitive::input) {
      values.push_back(inputs[a]);
    } else if (primitive == Primitive::constant) {
      values.push_back(constant.real());
    } else {
      values.push_back(evaluate_step(primitive, values[a], values[b], values[c]));
    }
  }
  return values.back();
}

Operator fused_expr() {
  std::vector<experimental::Input> inputs;
  inputs.reserve(Formula::kMaxInputs);
  for (std::size_t i = 0; i < Formula::kMaxInputs; ++i) {
    inputs.push_back({.name = text("x{}", i), .keyed = false, .optional = i > 0});
  }
  return {
      .name = "fused_expr",
      .summary =
          "A formula over the broadcast inputs, in one pass that rounds only the result. "
          "The inputs share a float dtype, or are masks",
      .inputs = inputs,
      .parameters = {parameter("expr", &FusedOptions::expr)},
      .make_options = make_options<FusedOptions>,
      .signatures = uniform_signatures(kFloats, 1),
      .aliasing = experimental::Aliasing::exact,
      .infer = infer_fused,
      .formula =
          [](const Call& call) {
            const auto& options = call.options<FusedOptions>();
            return BoundFormula{options.expr, options.parameters};
          },
      .reference =
          [](Inputs arrays, const void* options, Outputs outputs) {
            const Formula& formula = options_of<FusedOptions>(options).expr;
            for_each_element(arrays, outputs[0],
                             [&](Elements x) { return exact_result(formula, x); });
          },
      .error_limit = summation_bound,
      .samples = fused_samples,
      .benchmarks =
          [](const Signature& t) {
            const Formula eight = fuse([](const Expr& a, const Expr& b) {
              return minimum(-abs(relu((a + b) * 0.5 - 0.25) * b), 2);
            });
            return elementwise_benchmarks({t[0], t[0]},
                                          std::make_shared<FusedOptions>(FusedOptions{eight}));
          },
  };
}

}  // namespace stoker::ops
