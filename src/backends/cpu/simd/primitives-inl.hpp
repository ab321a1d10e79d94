// Each primitive of a formula, on vectors. Included once for each target.
#if defined(STOKER_CPU_PRIMITIVES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_PRIMITIVES_INL
#undef STOKER_CPU_PRIMITIVES_INL
#else
#define STOKER_CPU_PRIMITIVES_INL
#endif

#include "backends/cpu/simd/math-inl.hpp"
#include "core/fail.hpp"
#include "expr/graph.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

HWY_INLINE Floats expm1(Floats x) {
  const Floats bounded = clamp(x, -30, 89);
  const Floats n = hn::Round(bounded * splat(std::numbers::log2e_v<float>));
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), bounded));
  const Floats series =
      polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836651865F, 0.00138825213F);
  // Half the result first, since 2^n alone may overflow.
  const Floats scale = power_of_two(hn::ConvertTo(kTag<std::int32_t>, n) - splat(1));
  const Floats half = hn::MulAdd(hn::MulAdd(series * r, r, r), scale, scale - splat(0.5F));
  return hn::IfThenElse(hn::Abs(x) < splat(0x1p-24F), x, half + half);
}

/// sin x, or with `kCosine` cos x, as the sine of the distance to the nearest zero.
template <bool kCosine>
HWY_INLINE Floats sine(Floats x) {
  const auto slowly = [x] {
    return each_lane([](float lane) { return kCosine ? std::cos(lane) : std::sin(lane); }, x);
  };
  if constexpr (!HWY_NATIVE_FMA) return slowly();

  const Floats offset = splat(kCosine ? 0.5F : 0.0F);
  const Floats rounder = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::inv_pi_v<float>), offset) + rounder;
  const Floats turns = shifted - rounder - offset;
  Floats r = x;
  for (const float part_of_pi : {0x1.921fb6p1F, -0x1.777a5cp-24F, -0x1.ee59dap-49F}) {
    r = hn::NegMulAdd(turns, splat(part_of_pi), r);
  }
  const Floats series = polynomial(r * r, -0.166666672F, 0.00833333097F, -0.000198408379F,
                                   2.75237835e-06F, -2.3860375e-08F);
  const Floats odd_turns = as<float>(hn::ShiftLeft<31>(as<std::int32_t>(shifted)));
  Floats y = hn::Xor(hn::MulAdd(series * (r * r), r, r), odd_turns);
  if constexpr (!kCosine) y = hn::IfThenElse(x == splat(0.0F), x, y);
  // Only those lanes, so that no result depends on its neighbours.
  const auto far = hn::Abs(x) > splat(0x1p15F);
  return hn::AllFalse(kTag<float>, far) ? y : hn::IfThenElse(far, slowly(), y);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats series = polynomial(x * x, 0.128379121F, -0.37612325F, 0.112801805F, -0.0267113186F,
                                   0.00491755968F, -0.000563145149F);
  const Floats log2_erfc = polynomial(size, -0.00412571942F, -1.6111176F, -0.945693552F,
                                      -0.126823142F, 0.0209521782F, -0.00160908361F);
  const Floats far = splat(1.0F) - exp2(log2_erfc);
  return hn::CopySign(hn::IfThenElse(size < splat(1.0F), hn::MulAdd(series, size, size), far), x);
}

HWY_INLINE Floats normal_cdf(Floats x) {
  const Floats tail = exp2(polynomial(hn::Abs(x), -1.0F, -1.15111315F, -0.459144831F,
                                      -0.0526782833F, 0.00731639471F, -0.000325018627F,
                                      -0.000109988738F, 2.35989901e-05F, -1.53315978e-06F));
  return hn::IfThenElse(x < splat(0.0F), tail, splat(1.0F) - tail);
}

/// |a|^b. The logarithm is taken in f64, since its product with b needs about 32 bits.
HWY_INLINE Floats pow_of_size(Floats size, Floats b) {
  const Logarithm parts(size);
  const Floats exponent = with_log_specials(size, parts.exponent);
  const auto product = [&](auto promote) {
    const Doubles rest = promote(parts.rest);
    const Doubles s = rest / (rest + splat(2.0));  // log(1 + rest) = 2 atanh s
    Doubles series = splat(2.0 / 11);
    for (const double term : {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2.0}) {
      series = hn::MulAdd(series, s * s, splat(term));
    }
    return promote(b) * hn::MulAdd(promote(exponent), splat(std::numbers::ln2), series * s);
  };
  const auto lower = [](Floats x) { return hn::PromoteLowerTo(kTag<double>, x); };
  const auto upper = [](Floats x) { return hn::PromoteUpperTo(kTag<double>, x); };
  const auto narrowed = [](Doubles low, Doubles high) {
    const hn::Half<hn::ScalableTag<float>> half;
    return hn::Combine(kTag<float>, hn::DemoteTo(half, high), hn::DemoteTo(half, low));
  };
  const Doubles low = product(lower);
  const Doubles high = product(upper);
  const Floats head = narrowed(low, high);
  const Floats tail = narrowed(low - lower(head), high - upper(head));
  return exp(head) * (splat(1.0F) + hn::IfThenElseZero(hn::Abs(head) < splat(200.0F), tail));
}

HWY_INLINE Floats pow(Floats a, Floats b) {
  const Floats one = splat(1.0F);
  const Floats size = hn::Abs(a);
  const Floats half = b * splat(0.5F);
  const auto whole = hn::Floor(b) == b;
  const auto odd = hn::And(whole, hn::Floor(half) != half);
  const auto is_one = hn::Or(hn::Or(b == splat(0.0F), a == one), hn::And(size == one, whole));
  const Floats magnitude = hn::IfThenElse(is_one, one, pow_of_size(size, b));
  const auto complex = hn::AndNot(whole, hn::And(a < splat(0.0F), hn::IsFinite(a)));
  return hn::IfThenElse(complex, hn::NaN(kTag<float>),
                        hn::IfThenElse(odd, hn::CopySign(magnitude, a), magnitude));
}

HWY_INLINE Doubles expm1(Doubles x) { return in_libm(std::expm1, x); }
template <bool kCosine>
HWY_INLINE Doubles sine(Doubles x) {
  return kCosine ? in_libm(std::cos, x) : in_libm(std::sin, x);
}
HWY_INLINE Doubles erf(Doubles x) { return in_libm(std::erf, x); }
HWY_INLINE Doubles normal_cdf(Doubles x) {
  return in_libm(std::erfc, x * splat(-std::numbers::sqrt2 / 2)) * splat(0.5);
}
HWY_INLINE Doubles pow(Doubles a, Doubles b) {
  return each_lane([](double base, double power) { return std::pow(base, power); }, a, b);
}

template <class T>
T remainder_of(T a, T b) {
  T r = 0;
  if constexpr (std::is_floating_point_v<T>) {
    r = std::fmod(a, b);
  } else {
    if (b == 0) fail(ErrorCode::out_of_range, "an integer divisor is 0");
    if (b != -1) r = a % b;  // The least integer over -1 would trap.
  }
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

template <class V, class T = hn::TFromV<V>>
HWY_INLINE V remainder(V a, V b) {
  if constexpr (std::is_floating_point_v<T> && HWY_NATIVE_FMA) {
    // Exact while the quotient has bits to spare. It may have been rounded up to an integer.
    const V quotient = hn::Floor(a / b);
    const auto small = hn::Abs(quotient) < splat<T>(1 << 22);
    if (hn::AllTrue(kTag<T>, hn::And(small, hn::IsFinite(b)))) {
      const V r = hn::NegMulAdd(quotient, b, a);
      const V signed_as_b = hn::IfNegativeThenElse(hn::Xor(r, b), r + b, r);
      return hn::IfThenElse(r == splat<T>(0), hn::CopySign(r, a), signed_as_b);
    }
  }
  return each_lane(remainder_of<T>, a, b);
}

template <class V, class T = hn::TFromV<V>>
HWY_INLINE V fused_multiply_add(V a, V b, V c) {
  if constexpr (std::is_integral_v<T>) {
    return a * b + c;
  } else if constexpr (HWY_NATIVE_FMA) {
    return hn::MulAdd(a, b, c);
  } else {
    return each_lane([](T x, T y, T z) { return std::fma(x, y, z); }, a, b, c);
  }
}

/// `extreme` is Highway's Min or Max of a and b, which on x86 gives b if either is NaN.
template <class V>
HWY_INLINE V keeping_nan(V extreme, V a, V b) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    if (!HWY_ARCH_X86) extreme = hn::IfThenElse(hn::IsNaN(b), b, extreme);
    return hn::IfThenElse(hn::IsNaN(a), a, extreme);
  } else {
    return extreme;
  }
}

/// Operands that the primitive does not take are ignored.
template <expr::Primitive kPrimitive, class V, class T = hn::TFromV<V>>
// NOLINTNEXTLINE(readability-function-cognitive-complexity): a table, with a line for each
HWY_INLINE V evaluate(V a, V b, V c) {
  using P = expr::Primitive;
  const V zero = splat<T>(0);
  const auto truth = [](auto mask) { return hn::IfThenElseZero(mask, splat<T>(1)); };
  // clang-format off
  if constexpr (kPrimitive == P::add) return a + b;
  if constexpr (kPrimitive == P::sub) return a - b;
  if constexpr (kPrimitive == P::mul) return a * b;
  if constexpr (kPrimitive == P::fma) return fused_multiply_add(a, b, c);
  if constexpr (kPrimitive == P::neg) return hn::Neg(a);
  if constexpr (kPrimitive == P::abs) return hn::Abs(a);
  if constexpr (kPrimitive == P::relu) return HWY_ARCH_X86 ? hn::Max(zero, a) : hn::IfThenZeroElse(a < zero, a);
  if constexpr (kPrimitive == P::less) return truth(a < b);
  if constexpr (kPrimitive == P::less_equal) return truth(a <= b);
  if constexpr (kPrimitive == P::equal) return truth(a == b);
  if constexpr (kPrimitive == P::select) return hn::IfThenElse(a == zero, c, b);
  if constexpr (kPrimitive == P::minimum) return keeping_nan(hn::Min(a, b), a, b);
  if constexpr (kPrimitive == P::maximum) return keeping_nan(hn::Max(a, b), a, b);
  if constexpr (kPrimitive == P::remainder) return remainder(a, b);
  if constexpr (kPrimitive == P::div) return a / b;
  if constexpr (kPrimitive == P::sqrt) return hn::Sqrt(a);
  if constexpr (kPrimitive == P::rsqrt) return splat<T>(1) / hn::Sqrt(a);
  // SSE2's roundings lose the sign of a zero.
  if constexpr (kPrimitive == P::floor) return hn::CopySign(hn::Floor(a), a);
  if constexpr (kPrimitive == P::ceil) return hn::CopySign(hn::Ceil(a), a);
  if constexpr (kPrimitive == P::round) return hn::CopySign(hn::Round(a), a);
  if constexpr (kPrimitive == P::exp) return exp(a);
  if constexpr (kPrimitive == P::expm1) return expm1(a);
  if constexpr (kPrimitive == P::log) return log(a);
  if constexpr (kPrimitive == P::log1p) return log1p(a);
  if constexpr (kPrimitive == P::sin) return sine<false>(a);
  if constexpr (kPrimitive == P::cos) return sine<true>(a);
  if constexpr (kPrimitive == P::tanh) return tanh(a);
  if constexpr (kPrimitive == P::erf) return erf(a);
  if constexpr (kPrimitive == P::pow) return pow(a, b);
  if constexpr (kPrimitive == P::sigmoid) return sigmoid(a);
  if constexpr (kPrimitive == P::normal_cdf) return normal_cdf(a);
  if constexpr (kPrimitive == P::to_f16) return to_f32(from_f32<hwy::float16_t>(a));
  if constexpr (kPrimitive == P::to_bf16) return as<float>(bf16_in_high_half(a) & splat(~0xffff));
  // clang-format on
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
