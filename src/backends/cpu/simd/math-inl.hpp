// Exponentials and logarithms that keep IEEE special values. Included once for each target.
// The polynomials are weighted least-squares fits at Chebyshev nodes.
#if defined(STOKER_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_MATH_INL
#undef STOKER_CPU_MATH_INL
#else
#define STOKER_CPU_MATH_INL
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

using Floats = Vector<float>;
using Doubles = Vector<double>;

/// The coefficients begin with the constant.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

// The first part has so few bits that its product with any exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

/// e^x as fraction * 2^exponent, for |x| below 200.
struct Exponential {
  Floats fraction;
  Floats n;  ///< The exponent, as a float.
  Vector<std::int32_t> exponent;

  HWY_INLINE explicit Exponential(Floats x) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const Floats rounder = splat(0x1.8p23F);
    const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
    n = shifted - rounder;
    const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
    fraction =
        polynomial(r, 1.0F, 1.0F, 0.5F, 0.166665778F, 0.0416669436F, 0.0083631305F, 0.00138938322F);
    exponent = as<std::int32_t>(shifted) - as<std::int32_t>(rounder);
  }
};

HWY_INLINE Floats power_of_two(Vector<std::int32_t> exponent) {
  return as<float>(hn::ShiftLeft<23>(exponent + splat(127)));
}

/// NaN stays. On x86, that is because min and max give their second operand if either is NaN.
HWY_INLINE Floats clamp(Floats x, float low, float high) {
  const Floats clamped = hn::Min(splat(high), hn::Max(splat(low), x));
  return HWY_ARCH_X86 ? clamped : hn::IfThenElse(hn::IsNaN(x), x, clamped);
}

HWY_INLINE Floats exp(Floats x) {
  const Exponential e(clamp(x, -105, 89));
#if HWY_TARGET <= HWY_AVX3
  return Floats{_mm512_scalef_ps(e.fraction.raw, e.n.raw)};
#else
  // In two halves, so that the product overflows and underflows as the true result does.
  const auto half = hn::ShiftRight<1>(e.exponent);
  return e.fraction * power_of_two(half) * power_of_two(e.exponent - half);
#endif
}

/// e^x for the x <= 0 of a softmax. Results below 2^-115 are 0: they cannot move a sum that is at
/// least 1, and arithmetic on subnormals is slow.
HWY_INLINE Floats softmax_exp(Floats x) {
  const Exponential e(x);
  return hn::IfThenZeroElse(x < splat(-80.0F), e.fraction * power_of_two(e.exponent));
}

/// 2^x for x below 128. It may give 0 in place of a subnormal.
HWY_INLINE Floats exp2(Floats x) {
  const auto of_fraction = [](Floats f) {
    return polynomial(f, 1.0F, 0.693151295F, 0.240164444F, 0.0557999127F, 0.00901703071F,
                      0.00186713005F);
  };
#if HWY_TARGET <= HWY_AVX3
  constexpr int kAboveFloor = 9;
  return Floats{
      _mm512_scalef_ps(of_fraction(Floats{_mm512_reduce_ps(x.raw, kAboveFloor)}).raw, x.raw)};
#else
  x = clamp(x, -127, 128);
  const Floats whole = hn::Floor(x);
  return of_fraction(x - whole) * power_of_two(hn::ConvertTo(kTag<std::int32_t>, whole));
#endif
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = splat(1.0F);
  // An exponent of 128 makes an infinity, and so 0 where the result would be subnormal.
  const Exponential e(clamp(hn::Neg(x), -87, 89));
  return one / hn::MulAdd(e.fraction, power_of_two(e.exponent), one);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats one = splat(1.0F);
  const Floats size = hn::Abs(x);
  const Floats square = size * size;
  const Floats series = polynomial(square, -0.333333284F, 0.133327574F, -0.0538493507F,
                                   0.020990869F, -0.00608871179F);
  const Floats near_zero = hn::MulAdd(series * square, size, size);
  const Floats far = one - splat(2.0F) / (exp(size + size) + one);
  return hn::CopySign(hn::IfThenElse(size < splat(0.625F), near_zero, far), x);
}

/// A positive x as 2^exponent (1 + rest), with 1 + rest within a factor of sqrt(2) of 1.
struct Logarithm {
  Floats exponent;
  Floats rest;

  HWY_INLINE explicit Logarithm(Floats x) {
    const auto subnormal = x < splat(std::numeric_limits<float>::min());
    const auto bits = as<std::int32_t>(hn::IfThenElse(subnormal, x * splat(0x1p24F), x));
    const auto k =
        hn::ShiftRight<23>(bits - as<std::int32_t>(splat(std::numbers::sqrt2_v<float> / 2)));
    exponent = hn::ConvertTo(kTag<float>, k) - hn::IfThenElseZero(subnormal, splat(24.0F));
    rest = as<float>(bits - hn::ShiftLeft<23>(k)) - splat(1.0F);
  }

  /// log x, plus a small `correction`.
  [[nodiscard]] HWY_INLINE Floats value(Floats correction) const {
    const Floats series = polynomial(rest, -0.499999911F, 0.333339512F, -0.250017554F, 0.199620724F,
                                     -0.165705085F, 0.149179742F, -0.143075213F, 0.087348409F);
    const Floats small =
        hn::MulAdd(series * rest, rest, hn::MulAdd(exponent, splat(kLn2Low), correction));
    return hn::MulAdd(exponent, splat(kLn2High), rest + small);
  }
};

/// `regular` where x is positive and finite, else what its logarithm must be.
HWY_INLINE Floats with_log_specials(Floats x, Floats regular) {
  const Floats infinity = hn::Inf(kTag<float>);
  const Floats zero = splat(0.0F);
  const Floats special = hn::IfThenElse(x == zero, hn::Neg(infinity), hn::NaN(kTag<float>));
  return hn::IfThenElse(x > zero, hn::IfThenElse(x == infinity, x, regular), special);
}

HWY_INLINE Floats log(Floats x) { return with_log_specials(x, Logarithm(x).value(splat(0.0F))); }

HWY_INLINE Floats log1p(Floats x) {
  const Floats one = splat(1.0F);
  const Floats sum = x + one;
  const Floats lost = (x - (sum - one)) / sum;  // To the rounding of `sum`.
  return hn::IfThenElse(sum == one, x, with_log_specials(sum, Logarithm(sum).value(lost)));
}

/// What has no vector form, and all of f64, goes through the C library.
template <class V, class Function, class... More>
HWY_NOINLINE V each_lane(Function function, V x, More... more) {
  using T = hn::TFromV<V>;
  const auto lanes_of = [](V values) {
    std::array<T, kLanes<T>> lanes;
    store(values, lanes.data());
    return lanes;
  };
  auto results = lanes_of(x);
  [&](const auto&... others) {
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = function(results[i], others[i]...);
  }(lanes_of(more)...);
  return load(results.data());
}

HWY_INLINE Doubles in_libm(double (*function)(double), Doubles x) { return each_lane(function, x); }

HWY_INLINE Doubles exp(Doubles x) { return in_libm(std::exp, x); }
HWY_INLINE Doubles softmax_exp(Doubles x) { return exp(x); }
HWY_INLINE Doubles sigmoid(Doubles x) { return splat(1.0) / (splat(1.0) + exp(hn::Neg(x))); }
HWY_INLINE Doubles tanh(Doubles x) { return in_libm(std::tanh, x); }
HWY_INLINE Doubles log(Doubles x) { return in_libm(std::log, x); }
HWY_INLINE Doubles log1p(Doubles x) { return in_libm(std::log1p, x); }

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
