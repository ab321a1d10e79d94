// Transcendental functions that keep IEEE special values. Included once for each target.
// The polynomials are least-squares fits of the relative error at Chebyshev nodes.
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
  Vector<std::int32_t> exponent;

  HWY_INLINE explicit Exponential(Floats x) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const Floats rounder = splat(0x1.8p23F);
    const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
    const Floats n = shifted - rounder;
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
  // In two halves, so that the product overflows and underflows as the true result does.
  const auto half = hn::ShiftRight<1>(e.exponent);
  return e.fraction * power_of_two(half) * power_of_two(e.exponent - half);
}

/// e^x for the x <= 0 of a softmax. Results below 2^-115 are 0: they cannot move a sum that is at
/// least 1, and arithmetic on subnormals is slow.
HWY_INLINE Floats softmax_exp(Floats x) {
  const Exponential e(x);
  return hn::IfThenZeroElse(x < splat(-80.0F), e.fraction * power_of_two(e.exponent));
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

HWY_INLINE Floats log1p(Floats x) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Floats one = splat(1.0F);
  const Floats sum = x + one;
  // sum = 2^k (1 + f), with 1 + f within a factor of sqrt(2) of 1.
  const auto bits = as<std::int32_t>(sum);
  const auto k =
      hn::ShiftRight<23>(bits - as<std::int32_t>(splat(std::numbers::sqrt2_v<float> / 2)));
  const Floats f = as<float>(bits - hn::ShiftLeft<23>(k)) - one;
  // log(1 + f) = 2 atanh(s) = f - s (f - series)
  const Floats s = f / (f + splat(2.0F));
  const Floats series = s * s * polynomial(s * s, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const Floats lost = (x - (sum - one)) / sum;  // To the rounding of `sum`.
  const Floats n = hn::ConvertTo(kTag<float>, k);
  const Floats small = hn::NegMulAdd(s, f - series, hn::MulAdd(n, splat(kLn2Low), lost));
  Floats y = hn::MulAdd(n, splat(kLn2High), f + small);

  y = hn::IfThenElse(hn::Or(sum == one, x == splat(kInfinity)), x, y);
  y = hn::IfThenElse(x == splat(-1.0F), splat(-kInfinity), y);
  return hn::IfThenElse(x >= splat(-1.0F), y, hn::NaN(kTag<float>));
}

HWY_INLINE Floats erfc(Floats x) {
  const Floats two = splat(2.0F);
  const Floats size = clamp(hn::Abs(x), 0, 10.1F);
  const Floats t = two / (two + size);
  const Floats ratio =
      t * polynomial(t, 0.28208223F, 0.28245607F, 0.242462352F, 0.205430746F, -0.0335717872F,
                     0.288774908F, -0.497063875F, 0.289562494F, -0.0601331703F);
  // Rounding size^2 would cost up to 50 ULP, so it is split into an exact square and a small rest.
  const Floats high = hn::And(size, as<float>(splat(~0xfff)));
  const Floats rest = (high - size) * (high + size);
  const Floats exp_rest = polynomial(rest, 1.0F, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24);
  const Floats tail = ratio * exp_rest * exp(hn::Neg(high * high));
  return hn::IfThenElse(x < splat(0.0F), two - tail, tail);
}

/// f64 goes through the C library.
HWY_INLINE Doubles each_lane(Doubles x, double (*function)(double)) {
  std::array<double, kLanes<double>> lanes;
  store(x, lanes.data());
  for (double& lane : lanes) lane = function(lane);
  return load(lanes.data());
}

HWY_INLINE Doubles exp(Doubles x) { return each_lane(x, std::exp); }
HWY_INLINE Doubles softmax_exp(Doubles x) { return exp(x); }
HWY_INLINE Doubles tanh(Doubles x) { return each_lane(x, std::tanh); }
HWY_INLINE Doubles log1p(Doubles x) { return each_lane(x, std::log1p); }
HWY_INLINE Doubles erfc(Doubles x) { return each_lane(x, std::erfc); }

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
