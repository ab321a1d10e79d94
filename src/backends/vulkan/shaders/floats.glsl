// What the primitives of formulas are built from: a float's bits, and sums and products in twice
// its precision. Nothing here is upset by a device that flushes subnormals or splits an fma.
#ifndef FLOATS_GLSL
#define FLOATS_GLSL
#include "common.glsl"

#if DOUBLE
#define Bits uint64_t
#define bits_of doubleBitsToUint64
#define from_bits uint64BitsToDouble
const int FRACTION_BITS = 52, BIAS = 1023;
#else
#define Bits uint
#define bits_of floatBitsToUint
#define from_bits uintBitsToFloat
const int FRACTION_BITS = 23, BIAS = 127;
#endif

const Bits ONE = Bits(1);
const Bits SIGN = ONE << (DOUBLE == 1 ? 63 : 31);
const Bits LEADING = ONE << FRACTION_BITS;
#define QUIET_NAN from_bits(~SIGN)
// Adding it rounds a small number to an integer, which the low bits of the sum then hold.
const Real ROUNDER = Real(DOUBLE == 1 ? 6755399441055744.0LF : 12582912.0LF);

// Each primitive asks `rare` before it takes its slow way. A shader may clear `careful`, so that
// only the straight code is left, and go over its work again if it then finds `doubtful` set.
bool careful = true;
bool doubtful = false;
bool rare(bool condition) {
  doubtful = doubtful || condition;
  return careful && condition;
}

// Unlike && and ||, these do not branch.
bool both_hold(bool a, bool b) { return a && b; }
bool either_holds(bool a, bool b) { return a || b; }

int exponent_field(Real x) { return int((bits_of(x) & ~SIGN) >> FRACTION_BITS); }
#ifdef SOFTWARE
// Against a 0 that it can see, LLVM may compare floats instead, while lavapipe has them flushed.
bool is_zero(Real x) { return (bits_of(x) & ~SIGN) == gl_WorkGroupID.y; }
#else
bool is_zero(Real x) { return (bits_of(x) & ~SIGN) == 0; }
#endif
bool is_subnormal(Real x) { return (bits_of(x) << 1) - ONE < (LEADING << 1) - ONE; }
bool is_regular(Real x) { return (bits_of(x) << 1) - ONE < (bits_of(INFINITY) << 1) - ONE; }
bool has_sign(Real x) { return (bits_of(x) & SIGN) != 0; }
Real with_sign_of(Real x, Real y) { return from_bits((bits_of(x) & ~SIGN) | (bits_of(y) & SIGN)); }
// A choice that no device takes for arithmetic.
Real pick(bool first, Real a, Real b) { return from_bits(mix(bits_of(b), bits_of(a), first)); }
Real power_of_two(int n) { return from_bits(Bits(n + BIAS) << FRACTION_BITS); }

// x is the result, whose magnitude is in [1, 2), times 2^exponent. Zero, infinity and NaN pass.
Real split(Real x, out int exponent) {
  const bool subnormal = is_subnormal(x);
  const Bits magnitude = subnormal ? bits_of(Real(bits_of(x) & ~SIGN)) : bits_of(x) & ~SIGN;
  const int field = int(magnitude >> FRACTION_BITS) + (subnormal ? 1 - BIAS - FRACTION_BITS : 0);
  exponent = is_regular(x) ? field - BIAS : 0;
  const Bits unit = (bits_of(x) & SIGN) | Bits(BIAS) << FRACTION_BITS;
  return pick(is_regular(x), from_bits(unit | (magnitude & (LEADING - ONE))), x);
}

// x times 2^n, rounded to nearest.
Real scaled(Real x, int n) {
  int exponent;
  const Bits bits = bits_of(split(x, exponent));
  const int field = min(exponent + n + BIAS, 2 * BIAS + 1);
  const Bits fraction = field > 2 * BIAS ? Bits(0) : bits & (LEADING - ONE);
  const int shift = clamp(1 - field, 1, FRACTION_BITS + 2);
  const Bits whole = LEADING | fraction;
  const Bits subnormal = (whole + (ONE << (shift - 1)) - ONE + (whole >> shift & ONE)) >> shift;
  const Bits magnitude = field > 0 ? Bits(field) << FRACTION_BITS | fraction : subnormal;
  return pick(is_regular(x), from_bits((bits & SIGN) | magnitude), x);
}

// a * b + c, with one rounding or two, but the same in every shader.
Real mad(Real a, Real b, Real c) {
#if FUSES
  precise Real result = fma(a, b, c);
#else
  precise Real result = a * b + c;
#endif
  return result;
}

// a + b x + c x^2 and so on. A longer polynomial passes its remaining terms as the last.
Real horner(Real x, Real a, Real b, Real c) { return mad(mad(c, x, b), x, a); }
Real horner(Real x, Real a, Real b, Real c, Real d) { return mad(horner(x, b, c, d), x, a); }

// The sum of two floats, of which the second is within the first's rounding error.
struct Twofold {
  Real high;
  Real low;
};

Twofold exact_sum(Real a, Real b) {
  precise Real sum = a + b;
  precise Real from_b = sum - a;
  precise Real error = (a - (sum - from_b)) + (b - from_b);
  return Twofold(sum, error);
}

Twofold exact_product(Real a, Real b) {
  precise Real product = a * b;
#if FUSES
  return Twofold(product, mad(a, b, -product));
#else
  const Bits upper = ~Bits(0) << (FRACTION_BITS + 2) / 2;
  const Real a1 = from_bits(bits_of(a) & upper), b1 = from_bits(bits_of(b) & upper);
  precise Real a2 = a - a1, b2 = b - b1;
  return Twofold(product, mad(a2, b2, mad(a2, b1, mad(a1, b2, mad(a1, b1, -product)))));
#endif
}

// For operands well inside the range. A GPU's division may be 2.5 ULP out: hence a Newton step.
Real refined_quotient(Real a, Real b) {
#if FUSES
  precise Real inverse = 1 / b;
  precise Real estimate = a * inverse;
  return mad(mad(-estimate, b, a), inverse, estimate);
#else
  precise Real exact = a / b;
  return exact;
#endif
}

// The same, where an operand may also be zero, infinite or NaN.
Real divide(Real a, Real b) {
  precise Real estimate = a / b;
  return is_regular(estimate) ? refined_quotient(a, b) : estimate;
}

#endif
