// The primitives of formulas, to a few ULP in f32 and f64. GLSL's own functions are looser, and
// absent for f64. A device may also flush subnormals, so near them the work is done on the bits.
#ifndef MATH_GLSL
#define MATH_GLSL
#include "common.glsl"

#if DOUBLE
#define Bits uint64_t
#define bits_of doubleBitsToUint64
#define from_bits uint64BitsToDouble
const int FRACTION_BITS = 52, BIAS = 1023, EXP_TERMS = 13, LOG_TERMS = 11, ERFC_TERMS = 27;
// The first part has trailing zeros, so that its multiples are exact.
const Real LN2_HIGH = 0.693147180369123816490LF, LN2_LOW = 1.90821492927058770002e-10LF;
#else
#define Bits uint
#define bits_of floatBitsToUint
#define from_bits uintBitsToFloat
const int FRACTION_BITS = 23, BIAS = 127, EXP_TERMS = 7, LOG_TERMS = 5, ERFC_TERMS = 14;
const Real LN2_HIGH = 0.693359375, LN2_LOW = -2.12194440e-4;
#endif

const Bits ONE = Bits(1);
const Bits SIGN = ONE << (DOUBLE == 1 ? 63 : 31);
const Bits LEADING = ONE << FRACTION_BITS;

int exponent_field(Real x) { return int((bits_of(x) & ~SIGN) >> FRACTION_BITS); }
bool is_regular(Real x) { return (bits_of(x) & ~SIGN) != 0 && exponent_field(x) <= 2 * BIAS; }
Real power_of_two(int n) { return from_bits(Bits(n + BIAS) << FRACTION_BITS); }

// x is the result, whose magnitude is in [1, 2), times 2^exponent. Zero, infinity and NaN pass.
Real split(Real x, out int exponent) {
  exponent = 0;
  if (!is_regular(x)) return x;
  const Bits sign = bits_of(x) & SIGN;
  Bits magnitude = bits_of(x) & ~SIGN;
  if (magnitude < LEADING) {
    magnitude = bits_of(Real(magnitude));
    exponent = 1 - BIAS - FRACTION_BITS;
  }
  exponent += int(magnitude >> FRACTION_BITS) - BIAS;
  return from_bits(sign | Bits(BIAS) << FRACTION_BITS | (magnitude & (LEADING - ONE)));
}

// x times 2^n, rounded to nearest.
Real scaled(Real x, int n) {
  if (!is_regular(x)) return x;
  int exponent;
  const Bits bits = bits_of(split(x, exponent));
  const int field = min(exponent + n + BIAS, 2 * BIAS + 1);
  const Bits fraction = field > 2 * BIAS ? Bits(0) : bits & (LEADING - ONE);
  if (field > 0) return from_bits((bits & SIGN) | Bits(field) << FRACTION_BITS | fraction);
  const int shift = min(1 - field, FRACTION_BITS + 2);
  const Bits whole = LEADING | fraction;
  return from_bits((bits & SIGN) | (whole + (ONE << (shift - 1)) - ONE + (whole >> shift & ONE)) >> shift);
}

bool both_tiny(Real a, Real b) {
  return FLUSHES == 1 && max(exponent_field(a), exponent_field(b)) <= FRACTION_BITS + 3;
}

Real op_neg(Real x) { return from_bits(bits_of(x) ^ SIGN); }
Real op_abs(Real x) { return from_bits(bits_of(x) & ~SIGN); }
Real op_select(Real condition, Real a, Real b) {
  return from_bits((bits_of(condition) & ~SIGN) != 0 ? bits_of(a) : bits_of(b));
}
Real op_less(Real a, Real b) {
  return Real(both_tiny(a, b) ? scaled(a, 64) < scaled(b, 64) : a < b);
}

Real op_add(Real a, Real b) {
  precise Real sum = a + b;
  if (both_tiny(a, b)) sum = scaled(scaled(a, 64) + scaled(b, 64), -64);
  return sum;
}
Real op_sub(Real a, Real b) { return op_add(a, op_neg(b)); }

Real op_mul(Real a, Real b) {
  precise Real product = a * b;
  if (FLUSHES == 1 && min(exponent_field(product), min(exponent_field(a), exponent_field(b))) == 0) {
    int m, n;
    product = split(a, m) * split(b, n);
    product = scaled(product, m + n);
  }
  return product;
}

// One Newton step, for operands well inside the range. A division alone may be 2.5 ULP out.
Real divide(Real a, Real b) {
  precise Real estimate = a / b;
  precise Real refined = fma(fma(-estimate, b, a), 1 / b, estimate);
  return is_regular(estimate) ? refined : estimate;
}

Real op_div(Real a, Real b) {
  if (max(abs(exponent_field(a) - BIAS), abs(exponent_field(b) - BIAS)) < BIAS / 3) return divide(a, b);
  int m, n;
  const Real ratio = divide(split(a, m), split(b, n));
  return scaled(ratio, m - n);
}

// e^x is (1 + the result) times 2^n.
Real reduced_expm1(Real x, out int n) {
  const Real whole = roundEven(x * Real(1.4426950408889634LF));
  precise Real r = fma(whole, -LN2_LOW, fma(whole, -LN2_HIGH, x));
  Real coefficient = 1;
  [[unroll]] for (int k = 2; k <= EXP_TERMS; ++k) coefficient *= k;
  precise Real series = 0;
  [[unroll]] for (int k = EXP_TERMS; k >= 2; --k) {
    series = fma(series, r, 1 / coefficient);
    coefficient /= k;
  }
  n = int(whole);
  precise Real result = fma(series * r, r, r);
  return result;
}

Real op_exp(Real x) {
  int n;
  precise Real mantissa = 1 + reduced_expm1(clamp(x, Real(-BIAS), Real(BIAS)), n);
  if (isnan(x)) return x;
  return abs(n) < BIAS - 2 ? mantissa * power_of_two(n) : scaled(mantissa, n);
}

Real op_tanh(Real x) {
  if (isnan(x) || exponent_field(x) < BIAS - FRACTION_BITS) return x;
  int n;
  const Real reduced = reduced_expm1(2 * min(abs(x), Real(20)), n);
  precise Real expm1 = fma(reduced, power_of_two(n), power_of_two(n) - 1);
  const Real magnitude = divide(expm1, expm1 + 2);
  return x < 0 ? -magnitude : magnitude;
}

Real op_log1p(Real x) {
  precise Real sum = 1 + x;
  if (sum == 1 || isnan(x) || sum == INFINITY) return x;
  if (sum <= 0) return sum == 0 ? -INFINITY : from_bits(~Bits(0));
  int n;
  Real m = split(sum, n);
  if (m > 1.41421356) {
    m /= 2;
    ++n;
  }
  // log m is 2 atanh s. The last term restores what rounding took from the sum.
  const Real s = divide(m - 1, m + 1);
  Real series = 0;
  [[unroll]] for (int k = LOG_TERMS; k >= 1; --k) series = (series + Real(2) / (2 * k + 1)) * s * s;
  precise Real small = fma(s, series, fma(Real(n), LN2_LOW, (x - (sum - 1)) / sum));
  precise Real result = fma(Real(n), LN2_HIGH, fma(Real(2), s, small));
  return result;
}

// Chebyshev coefficients, in 2t - 1, of log(erfc(x) / t) + x^2, where t is 2 / (2 + x).
const Real ERFC[27] = {
    Real(-1.30265371978170941e+00LF), Real(6.41969792356490210e-01LF),
    Real(1.94764732041858360e-02LF),  Real(-9.56151478680863226e-03LF),
    Real(-9.46595344482036916e-04LF), Real(3.66839497852761447e-04LF),
    Real(4.25233248069077689e-05LF),  Real(-2.02785781125342418e-05LF),
    Real(-1.62429000464702561e-06LF), Real(1.30365583558052324e-06LF),
    Real(1.56264417220661419e-08LF),  Real(-8.52380959149265415e-08LF),
    Real(6.52905443909885149e-09LF),  Real(5.05934349555146930e-09LF),
    Real(-9.91364156493033066e-10LF), Real(-2.27365122293183597e-10LF),
    Real(9.64679110201552702e-11LF),  Real(2.39403808303911459e-12LF),
    Real(-6.88602752649755322e-12LF), Real(8.94487927309072531e-13LF),
    Real(3.13092139934295813e-13LF),  Real(-1.12708223613672523e-13LF),
    Real(3.81090525518923205e-16LF),  Real(7.10609761360923712e-15LF),
    Real(-1.52302820145710434e-15LF), Real(-9.45749457129123340e-17LF),
    Real(1.21023718922427899e-16LF)};

Real op_erfc(Real x) {
  if (isnan(x)) return x;
  const Real magnitude = min(abs(x), Real(30));
  const Real t = divide(Real(2), 2 + magnitude);
  precise Real current = 0;
  precise Real previous = 0;
  [[unroll]] for (int k = ERFC_TERMS - 1; k >= 1; --k) {
    precise Real next = fma(4 * t - 2, current, ERFC[k] - previous);
    previous = current;
    current = next;
  }
  precise Real series = fma(2 * t - 1, current, ERFC[0] / 2 - previous);
  const Real tail = t * op_exp(fma(-magnitude, magnitude, series));
  return x < 0 ? 2 - tail : tail;
}

// For the weights of a softmax: x is at most 0, and small results hardly count.
Real exp_of_score(Real x) {
#if DOUBLE
  return op_exp(x);
#else
  return x == 0 ? 1.0 : exp(x);
#endif
}

Index op_add(Index a, Index b) { return a + b; }
Index op_sub(Index a, Index b) { return a - b; }
Index op_mul(Index a, Index b) { return a * b; }
Index op_neg(Index x) { return -x; }
Index op_less(Index a, Index b) { return Index(a < b); }
Index op_select(Index condition, Index a, Index b) { return condition != 0 ? a : b; }

#endif
