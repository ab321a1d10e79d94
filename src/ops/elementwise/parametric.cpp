// The elementwise operators that have options or a mask.
#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/elementwise/common.hpp"
#include "ops/elementwise/powers.hpp"
#include "stoker/ops/elementwise.hpp"

namespace stoker::ops {
namespace {

using expr::Primitive;
using expr::traced;

constexpr std::array kMasks{DType::boolean, DType::u8};

Exact exact_value(const Scalar& value) {
  return value.is_integer() ? static_cast<Exact>(value.integer()) : value.real();
}

void expect_whole(std::string_view name, const Scalar& value, DType dtype) {
  const double real = value.real();
  require(!is_integer(dtype) || value.is_integer() ||
              (real == std::trunc(real) && std::abs(real) < 0x1p63),
          "{} must be an integer for {}, got {}", name, dtype, real);
}

/// What affine, clamp and pow_int have in common.
template <class Options>
Operator unary(Operator op, Options benchmarked) {
  op.inputs = {{"x"}};
  op.make_options = make_options<Options>;
  op.aliasing = experimental::Aliasing::exact;
  op.infer = [formula = op.formula](const Call& call, std::span<TensorSpec> outputs) {
    formula(call);  // It checks the options.
    outputs[0] = {call.input(0).dtype(), call.input(0).shape()};
  };
  op.benchmarks = [benchmarked](const Signature& t) {
    return elementwise_benchmarks({t[0]}, std::make_shared<Options>(benchmarked));
  };
  return op;
}

/// All the unary samples for the first of `settings`, and the special values for the others.
template <class Options>
Samples samples_with(DType dtype, const std::vector<Options>& settings) {
  Samples samples = unary_samples(dtype, std::make_shared<Options>(settings[0]));
  for (const Options& options : std::span(settings).subspan(1)) {
    samples.push_back(sample(samples[2].inputs, options));
  }
  return samples;
}

/// Symbolic values are real numbers.
DType dtype_of_x(const Call& call) {
  return call.inputs.empty() ? DType::f64 : call.input(0).dtype();
}

BoundFormula affine_formula(const Call& call) {
  static const Formula formula = fuse([](const Expr& x) {
    return traced(Primitive::fma, x, given_at_launch(0), given_at_launch(1));
  });
  const auto& [scale, shift] = call.options<AffineOptions>();
  expect_whole("scale", scale, dtype_of_x(call));
  expect_whole("shift", shift, dtype_of_x(call));
  return {formula, {scale, shift}};
}

void reference_affine(Inputs inputs, const void* options, Outputs outputs) {
  const DType dtype = outputs[0].dtype;
  const Exact scale = cast_to(accumulator_of(dtype), options_of<AffineOptions>(options).scale);
  const Exact shift = cast_to(accumulator_of(dtype), options_of<AffineOptions>(options).shift);
  for_each_element(inputs, outputs[0], [=](Elements x) {
    if (!is_integer(dtype)) return std::fma(x[0], scale, shift);
    const auto whole = [](Exact value) { return static_cast<WideInteger>(value); };
    return wrap_to(dtype, whole(x[0]) * whole(scale) + whole(shift));
  });
}

Operator affine() {
  return unary({.name = "affine",
                .summary = "scale * x + shift, with both taken in the type that x is computed in",
                .parameters = {parameter("scale", &AffineOptions::scale),
                               parameter("shift", &AffineOptions::shift)},
                .signatures = uniform_signatures(kNumbers, 2),
                .formula = affine_formula,
                .reference = reference_affine,
                .error_limit = four_ulps,
                .samples =
                    [](const Signature& t) {
                      const AffineOptions first = is_integer(t[0])
                                                      ? AffineOptions{-3, (1LL << 60) + 5}
                                                      : AffineOptions{0.1, -0.3};
                      return samples_with<AffineOptions>(t[0], {first, {.scale = 2.0}, {0, 1}});
                    }},
               AffineOptions{3, 1});
}

/// A bound past an integer dtype's range acts as the end of that range.
Scalar clamp_bound(std::string_view name, const std::optional<Scalar>& bound, Exact absent,
                   DType dtype) {
  if (!is_integer(dtype)) return bound.value_or(static_cast<double>(absent));
  if (bound && !std::isinf(bound->real())) expect_whole(name, *bound, dtype);
  return static_cast<std::int64_t>(round_to(dtype, bound ? exact_value(*bound) : absent));
}

std::array<Scalar, 2> clamp_bounds(const ClampOptions& options, DType dtype) {
  return {clamp_bound("min", options.min, -kInfinity, dtype),
          clamp_bound("max", options.max, kInfinity, dtype)};
}

Operator clamp() {
  const Formula formula = fuse(
      [](const Expr& x) { return minimum(maximum(x, given_at_launch(0)), given_at_launch(1)); });
  return unary(
      {.name = "clamp",
       .summary = "minimum(maximum(x, min), max), where either bound may be left out",
       .parameters = {parameter("min", &ClampOptions::min), parameter("max", &ClampOptions::max)},
       .signatures = uniform_signatures(kNumbers, 2),
       .formula =
           [formula](const Call& call) {
             return BoundFormula{formula,
                                 clamp_bounds(call.options<ClampOptions>(), dtype_of_x(call))};
           },
       .reference =
           [](Inputs inputs, const void* erased, Outputs outputs) {
             const auto& options = options_of<ClampOptions>(erased);
             const Exact low = options.min ? exact_value(*options.min) : -kInfinity;
             const Exact high = options.max ? exact_value(*options.max) : kInfinity;
             for_each_element(inputs, outputs[0], [=](Elements x) {
               if (std::isnan(low) || std::isnan(high)) return kNan;
               return std::min(std::max(x[0], low), high);
             });
           },
       .error_limit = four_ulps,
       .samples =
           [](const Signature& t) {
             std::vector<ClampOptions> settings{{-1, 2}, {.min = 3}, {.max = 1LL << 40}, {5, 1}};
             if (is_float(t[0])) settings.push_back({.min = std::nan("")});
             return samples_with(t[0], settings);
           }},
      ClampOptions{1, 2});
}

BoundFormula pow_int_formula(const Call& call) {
  static const IntegerPowers powers(1, [](auto, const Expr& power, const Expr&) { return power; });
  return powers.of(exponent_of(call));
}

Samples pow_int_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  Samples samples = samples_with<PowIntOptions>(t, {{3}, {0}, {-7}, {21}});
  const SampleInput near_one = fixed_input(t, {4}, {1 + ulp(t, 1), -1, ulp(t, 1) - 1, -0.0L});
  samples.push_back(sample({near_one}, PowIntOptions{-(1 << 29) - 255}));
  return samples;
}

Operator pow_int() {
  return unary({.name = "pow_int",
                .summary = "x to the integer power n. x^0 is 1, even for NaN",
                .parameters = {parameter("n", &PowIntOptions::n)},
                .signatures = uniform_signatures(kFloats, 2),
                .formula = pow_int_formula,
                .reference =
                    [](Inputs inputs, const void* options, Outputs outputs) {
                      const auto n = static_cast<Exact>(*options_of<PowIntOptions>(options).n);
                      for_each_element(inputs, outputs[0],
                                       [n](Elements x) { return std::pow(x[0], n); });
                    },
                .error_limit = sixteen_ulps,
                .samples = pow_int_samples},
               PowIntOptions{3});
}

/// Any byte but 0 is true.
SampleInput byte_mask(const Dims& shape) {
  return fixed_input(DType::u8, shape, {0, 2, 255, 0, 1});
}

Samples where_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  const SampleInput rows = batched(random_input(t, {5, 67}));
  const SampleInput specials = fixed_input(t, {4, 48}, special_values(t));
  return {{{batched(random_input(DType::boolean, {5, 67})), rows, rows}},
          {{byte_mask({48}), specials, random_input(t, {})}},
          {{byte_mask({2, 1, 3}), random_input(t, {4, 1}), random_input(t, {3})}},
          {{byte_mask({0}), random_input(t, {1}), random_input(t, {2, 1})}}};
}

Operator where() {
  const Formula formula = fuse(
      [](const Expr& mask, const Expr& a, const Expr& b) { return stoker::where(mask, a, b); });
  return {
      .name = "where",
      .summary = "a where the mask is set, else b",
      .inputs = {{.name = "mask", .keyed = false}, {"a"}, {"b"}},
      .signatures = uniform_signatures(kAllDTypes, 3),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            expect_dtype("mask", call.input(0), kMasks);
            outputs[0] = {call.input(1).dtype(), broadcast_of_inputs(call)};
          },
      .formula = [formula](const Call&) { return BoundFormula{formula, {}, true}; },
      .reference =
          [](Inputs inputs, const void*, Outputs outputs) {
            for_each_element(inputs, outputs[0], [](Elements x) { return x[x[0] != 0 ? 1 : 2]; });
          },
      .samples = where_samples,
      .benchmarks =
          [](const Signature& t) { return elementwise_benchmarks({DType::boolean, t[0], t[0]}); },
  };
}

Samples masked_fill_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  const SampleInput specials = fixed_input(t, {4, 48}, special_values(t));
  return {
      sample({batched(random_input(t, {5, 67})), batched(random_input(DType::boolean, {5, 67}))},
             MaskedFillOptions{-1.7}),
      sample({specials, byte_mask({48})}, MaskedFillOptions{-static_cast<double>(kInfinity)}),
      sample({specials, byte_mask({4, 1})}, MaskedFillOptions{(1LL << 60) + 259}),
      sample({random_input(t, {0, 3}), byte_mask({})}, MaskedFillOptions{0})};
}

Operator masked_fill() {
  const Formula formula = fuse(
      [](const Expr& x, const Expr& mask) { return stoker::where(mask, given_at_launch(0), x); });
  const auto value_of = [](const Call& call) {
    const std::optional<Scalar>& value = call.options<MaskedFillOptions>().value;
    require(value.has_value(), "the option `value` is required");
    return *value;
  };
  return {
      .name = "masked_fill",
      .summary = "`value`, cast to x's dtype, where the mask is set, else x",
      .inputs = {{"x"}, {.name = "mask", .keyed = false}},
      .parameters = {parameter("value", &MaskedFillOptions::value)},
      .make_options = make_options<MaskedFillOptions>,
      .signatures = uniform_signatures(kAllDTypes, 2),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [value_of](const Call& call, std::span<TensorSpec> outputs) {
            const Tensor& x = call.input(0);
            value_of(call);
            expect_dtype("mask", call.input(1), kMasks);
            require(broadcast_of_inputs(call) == x.shape(), "mask {} does not broadcast to x {}",
                    call.input(1).shape(), x.shape());
            outputs[0] = {x.dtype(), x.shape()};
          },
      .formula = [=](const Call& call) { return BoundFormula{formula, {value_of(call)}, true}; },
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            const Exact value =
                cast_to(outputs[0].dtype, *options_of<MaskedFillOptions>(options).value);
            for_each_element(inputs, outputs[0],
                             [value](Elements x) { return x[1] != 0 ? value : x[0]; });
          },
      .samples = masked_fill_samples,
      .benchmarks =
          [](const Signature& t) {
            return elementwise_benchmarks(
                {t[0], DType::boolean}, std::make_shared<MaskedFillOptions>(MaskedFillOptions{1}));
          },
  };
}

}  // namespace

std::vector<Operator> parametric_operators() {
  return {affine(), clamp(), pow_int(), pow_int_backward(), where(), masked_fill()};
}

}  // namespace stoker::ops
