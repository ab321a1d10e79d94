// Sine and cosine, to a few ULP for any argument. The polynomials are minimax fits.
#ifndef TRIGONOMETRY_GLSL
#define TRIGONOMETRY_GLSL
#include "exponentials.glsl"

// Below TURN_LIMIT, every part of pi / 2 but the last has exact multiples.
#if DOUBLE
const Real TURN_LIMIT = 1500000;
const Twofold HALF_PI = Twofold(1.5707963267948966LF, 6.123233995736766e-17LF);

Real less_quarter_turns(Real x, Real n) {
  x = mad(n, -6.077100506303966e-11LF, mad(n, -1.5707963267341256LF, x));
  return mad(n, -8.4784276603689e-32LF, mad(n, -2.0222662487111665e-21LF, x));
}
// (sin r - r) / r^3 and (cos r - 1) / r^2, where z is r^2, within an eighth of a turn.
Real sine_series(Real z) {
  return horner(z, -0.1666666666666663LF, 0.008333333333322144LF, -0.00019841269829581827LF,
         horner(z, 2.7557313610344296e-06LF, -2.5050744884373725e-08LF, 1.5896003983701369e-10LF));
}
Real cosine_series(Real z) {
  return horner(z, -0.5LF, 0.041666666666666484LF, -0.0013888888888863272LF,
         horner(z, 2.4801587284671305e-05LF, -2.7557313249306466e-07LF, 2.087559696159974e-09LF,
                -1.1353931238157104e-11LF));
}
#else
const Real TURN_LIMIT = 6400;
const Twofold HALF_PI = Twofold(1.57079637, -4.37113900e-8);

Real less_quarter_turns(Real x, Real n) {
  x = mad(n, 8.706138032721356e-10, mad(n, 4.453584551811218e-6, mad(n, -1.57080078125, x)));
  return mad(n, -5.721188726109832e-18, mad(n, -6.222800053024002e-14, x));
}
Real sine_series(Real z) { return horner(z, -0.166666552, 0.00833216682, -0.000195156594); }
Real cosine_series(Real z) { return horner(z, -0.5, 0.0416666232, -0.00138867425, 2.43883696e-05); }
#endif

// 2 / pi, from 64 bits before the point to as far as the largest float needs.
const uint64_t TWO_OVER_PI[] = {
    0x0000000000000000ul, 0xa2f9836e4e441529ul, 0xfc2757d1f534ddc0ul, 0xdb6295993c439041ul,
    0xfe5163abdebbc561ul, 0xb7246e3a424dd2e0ul,
#if DOUBLE
    0x06492eea09d1921cul, 0xfe1deb1cb129a73eul, 0xe88235f52ebb4484ul, 0xe99c7026b45f7e41ul,
    0x3991d639835339f4ul, 0x9c845f8bbdf9283bul, 0x1ff897ffde05980ful, 0xef2f118b5a0a6d1ful,
    0x6d367ecf27cb09b7ul, 0x4f463f669e5fea2dul, 0x7527bac7ebe5f17bul, 0x3d0739f78a5292eaul,
    0x6bfb5fb11f8d5d08ul, 0x56033046fc7b6babul,
#endif
};

uint64_t two_over_pi_from(int bit) {
  return TWO_OVER_PI[bit >> 6] << (bit & 63) | TWO_OVER_PI[(bit >> 6) + 1] >> 1 >> (~bit & 63);
}

uint64_t upper_product(uint64_t a, uint64_t b) {
  const uint64_t a0 = uint(a), a1 = a >> 32, b0 = uint(b), b1 = b >> 32;
  const uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
  return a1 * b1 + (middle >> 32) + ((a0 * b1 + uint(middle)) >> 32);
}

// Payne and Hanek's reduction: the fraction of a turn in x, to 128 bits. The bits of 2 / pi that
// would give whole turns are skipped.
Real reduced_exactly(Real x, out int quarters) {
  const uint64_t mantissa = (bits_of(x) & (LEADING - ONE)) | LEADING;
  const int first = max(exponent_field(x) - BIAS - FRACTION_BITS + 62, 0);
  const uint64_t middle = two_over_pi_from(first + 64);
  const uint64_t carried = upper_product(mantissa, two_over_pi_from(first + 128));
  const uint64_t low = mantissa * middle + carried;
  const uint64_t high = mantissa * two_over_pi_from(first) + upper_product(mantissa, middle) +
                        uint(low < carried) + (low >> 63);  // `low` counts as signed from here on.
  quarters = int((high + (1ul << 61)) >> 62);
  const Index rest = Index(high << 2) >> 2;
  const Real head = Real(rest);
  const Real tail = mad(Real(Index(low)), power_of_two(-64), Real(rest - Index(head)));
  precise Real small = tail * HALF_PI.high + head * HALF_PI.low;
  return mad(head, HALF_PI.high, small) * power_of_two(-62);
}

// sin(x + phase * pi / 2), for x >= 0.
Real shifted_sine(Real x, int phase) {
  const Real rounded = mad(x, Real(0.6366197723675814LF), ROUNDER);
  int quarters = int(bits_of(rounded));
  precise Real r = less_quarter_turns(x, rounded - ROUNDER);
  if (rare(!(x < TURN_LIMIT))) r = is_regular(x) ? reduced_exactly(x, quarters) : QUIET_NAN;
  quarters += phase;
  precise Real z = r * r, cube = z * r;
  const Real value =
      pick((quarters & 1) == 0, mad(sine_series(z), cube, r), mad(cosine_series(z), z, 1));
  return (quarters & 2) == 0 ? value : -value;
}

Real op_sin(Real x) { return pick(is_negligible(x), x, shifted_sine(abs(x), has_sign(x) ? 2 : 0)); }
Real op_cos(Real x) { return shifted_sine(abs(x), 1); }

#endif
