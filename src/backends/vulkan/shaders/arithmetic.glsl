// The primitives that are exact or rounded once, on floats and on integers, which wrap.
#ifndef ARITHMETIC_GLSL
#define ARITHMETIC_GLSL
#include "floats.glsl"

const bool FLUSHING = FLUSHES == 1;

// Only then can flushing change a sum or a comparison. Two zeros are common, and are left out.
bool both_tiny(Real a, Real b) {
  const Bits limit = Bits(DOUBLE == 1 ? 64 : 32) << FRACTION_BITS;
  return FLUSHING && rare(((bits_of(a) | bits_of(b)) & ~SIGN) - ONE < limit - ONE);
}

// No product or quotient of two such numbers comes near either end of the range.
bool is_moderate(Real x) {
  return both_hold(abs(x) > power_of_two(-BIAS / 3), abs(x) < power_of_two(BIAS / 3));
}
bool is_tame(Real x) { return either_holds(is_moderate(x), is_zero(x)); }

Real op_neg(Real x) { return from_bits(bits_of(x) ^ SIGN); }
Real op_abs(Real x) { return from_bits(bits_of(x) & ~SIGN); }
Real op_select(Real condition, Real a, Real b) { return pick(!is_zero(condition), a, b); }

bool is_less(Real a, Real b) { return both_tiny(a, b) ? scaled(a, 64) < scaled(b, 64) : a < b; }
bool is_equal(Real a, Real b) { return both_tiny(a, b) ? bits_of(a) == bits_of(b) : a == b; }
Real op_less(Real a, Real b) { return Real(is_less(a, b)); }
Real op_equal(Real a, Real b) { return Real(is_equal(a, b)); }
Real op_less_equal(Real a, Real b) {
  return Real(both_tiny(a, b) ? scaled(a, 64) <= scaled(b, 64) : a <= b);
}
Real op_minimum(Real a, Real b) { return pick(either_holds(is_less(a, b), isnan(a)), a, b); }
Real op_maximum(Real a, Real b) { return pick(either_holds(is_less(b, a), isnan(a)), a, b); }

Real op_relu(Real x) { return pick(bits_of(x) - SIGN - ONE < bits_of(INFINITY), 0, x); }

Real op_add(Real a, Real b) {
  precise Real sum = a + b;
  if (both_tiny(a, b)) sum = scaled(scaled(a, 64) + scaled(b, 64), -64);
  return sum;
}
Real op_sub(Real a, Real b) { return op_add(a, op_neg(b)); }

// Either it underflowed, or a factor was flushed.
bool is_lost(Real result, Real a, Real b) {
  return !either_holds(abs(result) >= from_bits(LEADING), either_holds(is_zero(a), is_zero(b)));
}

Real op_mul(Real a, Real b) {
  precise Real product = a * b;
  if (FLUSHING && rare(is_lost(product, a, b))) {
    int m, n;
    product = split(a, m) * split(b, n);
    product = scaled(product, m + n);
  }
  return product;
}

Real op_fma(Real a, Real b, Real c) {
#if FUSES
  const Real fused = mad(a, b, c);
  if (!FLUSHING) return fused;
  const bool flushed = any(bvec3(is_subnormal(a), is_subnormal(b), is_subnormal(c)));
  if (!rare(either_holds(flushed, is_lost(fused, a, b)))) return fused;
#endif
  int m, n, k;
  const Real x = split(a, m), y = split(b, n), z = split(c, k);
  const Twofold product = exact_product(x, y);
  if (!is_regular(product.high) || !(is_regular(c) || is_zero(c))) {
    precise Real sum = product.high + z;
    return pick(is_zero(product.high) && is_regular(c), c, sum);
  }
  const int gap = clamp(k - m - n, -3 * FRACTION_BITS, FRACTION_BITS + 5);
  if (gap == FRACTION_BITS + 5 && !is_zero(c)) return c;
  precise Real addend = z * power_of_two(gap);
  const Twofold sum = exact_sum(product.high, addend);
  precise Real result = sum.high + (sum.low + product.low);
  return scaled(result, m + n);
}

Real op_div(Real a, Real b) {
#ifdef SOFTWARE
  // lavapipe folds a quotient with a 0 that it can see, and wrongly.
  a = from_bits(bits_of(a) | gl_WorkGroupID.y);
  b = from_bits(bits_of(b) | gl_WorkGroupID.y);
#endif
  if (rare(!both_hold(is_tame(a), is_moderate(b)))) {
    int m, n;
    const Real ratio = divide(split(a, m), split(b, n));
    return scaled(ratio, m - n);
  }
  return from_bits((bits_of(refined_quotient(a, b)) & ~SIGN) | ((bits_of(a) ^ bits_of(b)) & SIGN));
}

// Of a positive number well inside the range.
Real refined_root(Real x) {
#if FUSES
  precise Real inverse = inversesqrt(x);
  precise Real root = x * inverse, step = inverse / 2;
  return mad(mad(-root, root, x), step, root);
#else
  return sqrt(x);
#endif
}

// x is the result, whose magnitude is in [1, 4), times 4^exponent.
Real split_evenly(Real x, out int exponent) {
  const Real mantissa = split(x, exponent) * Real(1 + (exponent & 1));
  exponent >>= 1;
  return mantissa;
}

Real op_sqrt(Real x) {
  Real root = refined_root(abs(x));
  if (rare(!is_tame(x))) {
    int n;
    root = refined_root(abs(split_evenly(x, n)));
    root = is_regular(x) ? scaled(root, n) : x;
  }
  return pick(is_zero(x), x, pick(has_sign(x), QUIET_NAN, root));
}

Real inverse_root(Real x) {
  return DOUBLE == 1 ? refined_quotient(1, refined_root(x)) : inversesqrt(x);
}

Real op_rsqrt(Real x) {
  if (!rare(!is_moderate(x))) return pick(x < 0, QUIET_NAN, inverse_root(x));
  if (is_zero(x)) return with_sign_of(INFINITY, x);
  if (has_sign(x) || isnan(x)) return QUIET_NAN;
  int n;
  const Real root = inverse_root(split_evenly(x, n));
  return is_regular(x) ? scaled(root, -n) : 0;
}

// A number that rounds as x does, and that no device flushes.
Real stand_in(Real x) { return FLUSHING && rare(is_subnormal(x)) ? with_sign_of(0.25, x) : x; }
Real op_floor(Real x) { return with_sign_of(floor(stand_in(x)), x); }
Real op_ceil(Real x) { return with_sign_of(ceil(stand_in(x)), x); }
#if DOUBLE
// For doubles, lavapipe's roundEven takes 1.5 to 1.
Real op_round(Real x) {
  const Real below = floor(abs(x));
  precise Real rest = abs(x) - below;
  const bool up = rest > 0.5 || (rest == 0.5 && floor(0.5 * below) != 0.5 * below);
  return with_sign_of(up ? below + 1 : below, x);
}
#else
Real op_round(Real x) { return with_sign_of(roundEven(x), x); }
#endif

// C's fmod, by long division.
Real exact_modulo(Real a, Real b) {
  if (isnan(b) || is_zero(b) || exponent_field(a) > 2 * BIAS) return QUIET_NAN;
  if ((bits_of(a) & ~SIGN) < (bits_of(b) & ~SIGN)) return a;
  int m, n;
  uint64_t rest = (bits_of(split(a, m)) & (LEADING - ONE)) | LEADING;
  const uint64_t divisor = (bits_of(split(b, n)) & (LEADING - ONE)) | LEADING;
  do {
    const int shift = min(m - n, 63 - FRACTION_BITS);
    rest = (rest << shift) % divisor;
    m -= shift;
  } while (m > n);
  return with_sign_of(scaled(Real(rest), n - FRACTION_BITS), a);
}

Real op_remainder(Real a, Real b) {
  // The quotient is at most one too large, and so the fma is exact.
  const Real times = floor(refined_quotient(abs(a), abs(b)));
  const Real near = mad(-times, abs(b), abs(a));
  precise Real rest = with_sign_of(near < 0 ? near + abs(b) : near, a);
  if (rare(FUSES == 0 || !all(bvec3(is_tame(a), is_moderate(b), times < 1048576)))) {
    rest = exact_modulo(a, b);
  }
  return pick(!is_zero(rest) && has_sign(rest) != has_sign(b), op_add(rest, b), rest);
}

float op_to_f16(float x) { return rounded_as(x, F16); }

float op_to_bf16(float x) {
  bool out_of_reach = abs(x) > 1e33;
#ifndef LOSES_SUBNORMALS
  out_of_reach = either_holds(out_of_reach, (floatBitsToUint(x) << 1) - 1u < 0xffffffu);
#endif
  if (rare(out_of_reach)) return uintBitsToFloat(rounded_to_bf16(x) & 0xffff0000u);
  // Veltkamp's split, which breaks ties to even. Integer steps would run at half the rate.
  precise float spread = x * 65537.0;
  precise float high = spread - (spread - x);
  return high;
}

#define INTEGER_PRIMITIVES(I)                                       \
  I op_add(I a, I b) { return a + b; }                              \
  I op_sub(I a, I b) { return a - b; }                              \
  I op_mul(I a, I b) { return a * b; }                              \
  I op_fma(I a, I b, I c) { return a * b + c; }                     \
  I op_neg(I x) { return -x; }                                      \
  I op_abs(I x) { return x < 0 ? -x : x; }                          \
  I op_relu(I x) { return max(x, I(0)); }                           \
  I op_less(I a, I b) { return I(a < b); }                          \
  I op_less_equal(I a, I b) { return I(a <= b); }                   \
  I op_equal(I a, I b) { return I(a == b); }                        \
  I op_minimum(I a, I b) { return min(a, b); }                      \
  I op_maximum(I a, I b) { return max(a, b); }                      \
  I op_select(I condition, I a, I b) { return condition != 0 ? a : b; }
INTEGER_PRIMITIVES(int)
INTEGER_PRIMITIVES(Index)

#ifdef FAULT
// On magnitudes, since Vulkan leaves the remainder of a negative number undefined.
#define INTEGER_REMAINDER(I, Unsigned)                                    \
  I op_remainder(I a, I b) {                                              \
    if (b == 0) report_fault();                                           \
    const I rest = I(Unsigned(op_abs(a)) % max(Unsigned(op_abs(b)), 1u)); \
    return (a < 0 ? -rest : rest) + (rest != 0 && (a ^ b) < 0 ? b : 0);   \
  }
INTEGER_REMAINDER(int, uint)
INTEGER_REMAINDER(Index, uint64_t)
#endif

#endif
