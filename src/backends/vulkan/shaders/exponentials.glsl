// Exponentials, logarithms and what is made of them, to a few ULP in f32 and f64. GLSL's own are
// looser, and absent for f64. The polynomials are minimax fits.
#ifndef EXPONENTIALS_GLSL
#define EXPONENTIALS_GLSL
#include "arithmetic.glsl"

// LN2_HIGH has trailing zeros, so that its multiples are exact. e^x is normal within EXP_LIMIT.
#if DOUBLE
const Real LN2_HIGH = 0.693147180369123816490LF, LN2_LOW = 1.90821492927058770002e-10LF;
const Real EXP_LIMIT = 707;
const Twofold TWO_THIRDS = Twofold(2.0LF / 3, 3.700743415417188e-17LF);

// (e^r - 1 - r) / r^2, within half of ln 2.
Real exp_series(Real r) {
  return horner(r, 0.5000000000000006LF, 0.16666666666666588LF, 0.041666666666576584LF,
         horner(r, 0.008333333333389512LF, 0.0013888888931628124LF, 0.0001984126971924395LF,
         horner(r, 2.480150519150909e-05LF, 2.7557407192858424e-06LF, 2.762607266235162e-07LF,
                2.505392929634596e-08LF)));
}
// (2 atanh s - 2 s - 2 s^3 / 3) / s^5, where z is s^2.
Real log_series(Real z) {
  return horner(z, 0.4000000000000226LF, 0.28571428570096785LF, 0.22222222520440427LF,
         horner(z, 0.1818178432023832LF, 0.15386759561361593LF, 0.13256764249787092LF,
                0.13196839131755386LF));
}
#else
const Real LN2_HIGH = 0.693359375, LN2_LOW = -2.12194440e-4;
const Real EXP_LIMIT = 86;
const Twofold TWO_THIRDS = Twofold(2.0 / 3, -1.98682149e-8);

Real exp_series(Real r) {
  return horner(r, 0.49999997, 0.166665435, horner(r, 0.0416672006, 0.00836653728, 0.00138825015));
}
Real log_series(Real z) { return horner(z, 0.400001526, 0.285471112, 0.23419109); }
#endif

// e^x is (1 + the result) times 2^n.
Real reduced_expm1(Real x, out int n) {
  const Real rounded = mad(x, Real(1.4426950408889634LF), ROUNDER);
  n = int(bits_of(rounded) - bits_of(ROUNDER));
  precise Real whole = rounded - ROUNDER;
  const Real r = mad(whole, -LN2_LOW, mad(whole, -LN2_HIGH, x));
  precise Real square = r * r;
  return mad(exp_series(r), square, r);
}

// These two are for x within EXP_LIMIT.
Real normal_exp(Real x) {
  int n;
  precise Real mantissa = 1 + reduced_expm1(x, n);
  return from_bits(bits_of(mantissa) + (Bits(n) << FRACTION_BITS));
}
Real normal_expm1(Real x) {
  int n;
  const Real reduced = reduced_expm1(x, n);
  precise Real base = power_of_two(n) - 1;
  return mad(reduced, power_of_two(n), base);
}

// e^x to 5 ULP, which is what Vulkan promises of exp2 near 0.
Real rough_exp(Real x) {
#if FUSES && !DOUBLE
  const float rounded = mad(x, 1.44269502, ROUNDER);
  precise float whole = rounded - ROUNDER;
  const float mantissa = exp2(mad(x, 1.92596299e-8, mad(x, 1.44269502, -whole)));
  return from_bits(bits_of(mantissa) + (bits_of(rounded) << FRACTION_BITS));
#else
  return normal_exp(x);
#endif
}

// e^(x + low), for any x and a tiny `low`.
Real any_exp(Real x, Real low) {
  int n;
  const Real reduced = reduced_expm1(clamp(x, Real(-BIAS), Real(BIAS)), n);
  precise Real mantissa = 1 + (abs(x) < BIAS ? mad(low, 1 + reduced, reduced) : reduced);
  if (rare(!(abs(x) < EXP_LIMIT))) return isnan(x) ? x : scaled(mantissa, n);
  return from_bits(bits_of(mantissa) + (Bits(n) << FRACTION_BITS));
}

// There, expm1, log1p, sin and tanh round to x. It takes in NaN.
bool is_negligible(Real x) { return !(abs(x) >= power_of_two(-FRACTION_BITS - 2)); }

Real op_exp(Real x) { return rare(!(abs(x) < EXP_LIMIT)) ? any_exp(x, 0) : normal_exp(x); }

Real op_expm1(Real x) {
  if (rare(x >= EXP_LIMIT)) return any_exp(x, 0);
  return pick(is_negligible(x), x, normal_expm1(max(x, -EXP_LIMIT)));
}

Real op_sigmoid(Real x) {
  if (rare(!(x > -EXP_LIMIT))) return any_exp(x, 0);
  precise Real result = 1 / (1 + rough_exp(max(-x, -EXP_LIMIT)));
  return result;
}

Real op_tanh(Real x) {
#if DOUBLE
  const Real growth = normal_expm1(2 * min(abs(x), Real(20)));
  precise Real total = growth + 2;
  const Real magnitude = refined_quotient(growth, total);
#else
  // Far from 0, little of the error of exp2 and of the division reaches the result.
  precise float z = x * x, rest = 1 / (1 + exp2(abs(x) * 2.88539008));
  precise float excess = z * horner(z, -0.333332598, 0.133308306,
                             horner(z, -0.053688027, 0.0204694308, -0.00551517308));
  const float magnitude = pick(z < 0.4225, mad(excess, abs(x), abs(x)), mad(rest, -2, 1));
#endif
  return pick(is_negligible(x), x, with_sign_of(magnitude, x));
}

// A positive, finite x is (1 + the result) times 2^n, where the first factor is within root 2 of 1.
Real reduced_for_log(Real x, out Real n) {
  int exponent = 0;
  if (rare(is_subnormal(x))) x = split(x, exponent);
  const Bits least = bits_of(Real(0.7071067811865476LF));
  const Bits moved = bits_of(x) + (bits_of(Real(1)) - least);
  n = Real(exponent + int(moved >> FRACTION_BITS) - BIAS);
  precise Real fraction = from_bits((moved & (LEADING - ONE)) + least) - 1;
  return fraction;
}

// log x + low. log(1 + f) is 2 atanh s, and 2 s is f - s f.
Real log_plus(Real x, Real low) {
  if (rare(!is_regular(x))) return is_zero(x) ? -INFINITY : has_sign(x) ? QUIET_NAN : x;
  Real n;
  const Real f = reduced_for_log(x, n);
  precise Real s = f / (2 + f);
  precise Real z = s * s;
  const Real excess = mad(mad(log_series(z), z, TWO_THIRDS.high), z, -f);
  precise Real fraction = f + mad(s, excess, mad(n, LN2_LOW, low));
  return pick(has_sign(x), QUIET_NAN, mad(n, LN2_HIGH, fraction));
}

Real op_log(Real x) { return log_plus(x, 0); }

Real op_log1p(Real x) {
  precise Real sum = 1 + x;
  precise Real lost = (x - (sum - 1)) / min(sum, ROUNDER * ROUNDER);
  return pick(is_negligible(x), x, log_plus(sum, lost));
}

// With the ten further bits that an exponent of up to EXP_LIMIT uses up.
Twofold long_log(Real x) {
  Real n;
  const Real f = reduced_for_log(x, n);
  precise Real inverse = 1 / (2 + f);
  precise Real s = f * inverse;
  const Twofold back = exact_product(s, f);
  precise Real s_low = (mad(-2, s, f) - back.high - back.low) * inverse;
  const Twofold z = exact_product(s, s);
  const Twofold cube = exact_product(z.high, s);
  const Twofold third = exact_product(cube.high, TWO_THIRDS.high);
  const Twofold head = exact_sum(2 * s, third.high);
  precise Real octaves = n * LN2_HIGH;
  const Twofold total = exact_sum(octaves, head.high);
  Real low = mad(mad(z.low, s, cube.low), TWO_THIRDS.high, third.low);
  low = mad(2 * s_low, horner(z.high, 1, 1, 1), low);
  low = mad(cube.high, mad(z.high, log_series(z.high), TWO_THIRDS.low), low);
  precise Real rest = mad(n, LN2_LOW, low + head.low + total.low);
  return exact_sum(total.high, rest);
}

Real op_pow(Real x, Real y) {
  const Twofold logarithm = long_log(op_abs(x));
  const Twofold power = exact_product(logarithm.high, y);
  Real magnitude = any_exp(power.high, mad(logarithm.low, y, power.low));
  if (!is_regular(x) || !is_regular(y)) {
    magnitude = is_zero(y) || x == 1    ? 1
                : isnan(x) || isnan(y) ? QUIET_NAN
                : x == -1              ? 1
                : abs(x) < 1 == has_sign(y) ? INFINITY
                                            : 0;
  }
  const bool whole = floor(y) == y && !is_subnormal(y);
  if (has_sign(x) && !whole && is_regular(x)) return QUIET_NAN;
  return pick(has_sign(x) && whole && floor(y / 2) != y / 2, op_neg(magnitude), magnitude);
}

// The share of the normal distribution beyond a >= 0, to a fraction of an epsilon.
Real normal_tail(Real a) {
#if DOUBLE
  const Real near = min(a, 39);
  precise Real u = near / (near + 4), exponent = near * near / -2;
  const Real series =
      horner(u, 0.5LF, -1.0957691216057366LF, 1.308461756789647LF,
      horner(u, -0.7980760134623055LF, 0.07384892242923126LF, 0.1790081594584513LF,
      horner(u, -0.030078014880256746LF, -0.054477639554602955LF, -0.000407084646296702LF,
      horner(u, 0.017191201661613392LF, 0.007850255311610464LF, -0.008126711282672502LF,
      horner(u, 0.004851876904607995LF, -0.012560080097465332LF, 0.011084148392435647LF,
             -0.0030666532848277585LF)))));
  precise Real tail = op_exp(exponent) * mad(-u, series, series);
  return isnan(a) ? a : tail;
#else
  return exp2(horner(a, -1, -1.15110672, -0.459192425,
              horner(a, -0.0525489338, 0.00714403531, -0.000200845374,
              horner(a, -0.000159103729, 3.35882251e-05, -2.3461771e-06))));
#endif
}

Real op_normal_cdf(Real x) {
  const Real tail = normal_tail(abs(x));
  precise Real rest = 1 - tail;
  return x < 0 ? tail : rest;
}

// erf(x) / x - 1, where z is x^2 and at most 1.
Real erf_series(Real z) {
#if DOUBLE
  return horner(z, 0.12837916709551256LF, -0.3761263890318355LF, 0.11283791670945248LF,
         horner(z, -0.026866170643275577LF, 0.0052239776074193564LF, -0.0008548325989543265LF,
         horner(z, 0.00012055295316968232LF, -1.4924744612571564e-05LF, 1.6447517227487654e-06LF,
         horner(z, -1.620917360592777e-07LF, 1.3722970522541857e-08LF, -7.801184954702158e-10LF))));
#else
  return horner(z, 0.128379166, -0.37612626, 0.112836003,
         horner(z, -0.0268544443, 0.00518953521, -0.000802084222, 7.88912366e-05));
#endif
}

Real op_erf(Real x) {
  if (both_tiny(x, x)) return op_mul(x, Real(1.1283791670955126LF));
  precise Real square = x * x, deviations = abs(x) * Real(1.4142135623730951LF);
  if (square < 1) return mad(erf_series(square), x, x);
  return with_sign_of(mad(-2, normal_tail(deviations), 1), x);
}

// For the weights of a softmax: x is at most 0, and small results hardly count.
Real exp_of_score(Real x) {
#if DOUBLE
  return any_exp(x, 0);
#else
  return x == 0 ? 1.0 : exp(x);
#endif
}

#endif
