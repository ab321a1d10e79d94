#include "ops/elementwise/powers.hpp"

#include <cmath>
#include <utility>

#include "stoker/ops/elementwise.hpp"

namespace stoker::ops {
namespace {

/// Each multiplication adds half an ULP, which the later squarings double.
constexpr std::int64_t kMostMultiplied = 8;

Expr repeated_product(const Expr& x, std::int64_t n) {
  if (n < 0) return 1 / repeated_product(x, -n);
  if (n < 2) return n == 0 ? 1 : x;
  return n % 2 == 0 ? square(repeated_product(x, n / 2)) : repeated_product(x, n - 1) * x;
}

BoundFormula slope_formula(const Call& call) {
  static const Formula zero = fuse([](const Expr&, const Expr&) { return Expr(0); });
  static const IntegerPowers slopes(2, [](auto inputs, const Expr& power, const Expr& exponent) {
    return power * inputs[0] * (exponent + 1);
  });
  const std::int64_t n = exponent_of(call);
  return n == 0 ? BoundFormula{zero} : slopes.of(n - 1);
}

void reference_slope(Inputs inputs, const void* options, Outputs outputs) {
  const auto n = static_cast<Exact>(*options_of<PowIntOptions>(options).n);
  for_each_element(inputs, outputs[0],
                   [n](Elements in) { return n == 0 ? 0 : n * std::pow(in[1], n - 1) * in[0]; });
}

Samples slope_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  const SampleInput rows = batched(random_input(t, {5, 67}));
  const std::vector<SampleInput> specials{fixed_input(t, {33}, {1, -2, kNan}),
                                          fixed_input(t, {33}, special_values(t))};
  const SampleInput near_one = fixed_input(t, {4}, {1 + ulp(t, 1), -1, ulp(t, 1) - 1, -0.0L});
  return {sample({rows, rows}, PowIntOptions{3}), sample(specials, PowIntOptions{3}),
          sample(specials, PowIntOptions{0}), sample({rows, rows}, PowIntOptions{-11}),
          sample({random_input(t, {4}), near_one}, PowIntOptions{-(1 << 29) - 255})};
}

}  // namespace

IntegerPowers::IntegerPowers(std::size_t inputs, Function function) {
  for (std::int64_t n = -kMostMultiplied; n <= kMostMultiplied; ++n) {
    products_.emplace_back(inputs, [=](auto x) {
      return function(x, repeated_product(x.back(), n), static_cast<double>(n));
    });
  }
  const Expr high = given_at_launch(0);
  const Expr low = given_at_launch(1);
  one_power_ = {inputs, [&](auto x) { return function(x, pow(x.back(), high), high); }};
  two_powers_ = {inputs, [&](auto x) {
                   return function(x, pow(x.back(), high) * pow(x.back(), low), high + low);
                 }};
}

BoundFormula IntegerPowers::of(std::int64_t exponent) const {
  if (std::abs(exponent) <= kMostMultiplied) return {products_[exponent + kMostMultiplied]};
  if (std::abs(exponent) <= 1 << 24) return {one_power_, {exponent}};
  return {two_powers_, {exponent / 256 * 256, exponent % 256}};  // An f32 holds each part exactly.
}

std::int64_t exponent_of(const Call& call) {
  const std::optional<std::int64_t>& n = call.options<PowIntOptions>().n;
  require(n.has_value(), "the option `n` is required");
  require(std::in_range<std::int32_t>(*n), "n must be within the range of i32, got {}", *n);
  return *n;
}

Operator pow_int_backward() {
  return {.name = "pow_int_backward",
          .summary = "n * x^(n - 1) * g, and exactly 0 where n is 0",
          .inputs = {{"g"}, {"x"}},
          .outputs = {"dx"},
          .parameters = {parameter("n", &PowIntOptions::n)},
          .make_options = make_options<PowIntOptions>,
          .signatures = uniform_signatures(kFloats, 3),
          .aliasing = experimental::Aliasing::exact,
          .infer =
              [](const Call& call, std::span<TensorSpec> outputs) {
                exponent_of(call);
                outputs[0] = {call.input(1).dtype(), broadcast_of_inputs(call)};
              },
          .formula = slope_formula,
          .reference = reference_slope,
          .error_limit = sixteen_ulps,
          .samples = slope_samples,
          .benchmarks =
              [](const Signature& t) {
                return elementwise_benchmarks({t[0], t[0]}, std::make_shared<PowIntOptions>(3));
              }};
}

}  // namespace stoker::ops
