// Any dtype to any other, exactly on every device, with or without f64. What an f32 holds goes
// through one, and the rest is integer arithmetic.
#include "common.glsl"

const int FINITE = 0, INFINITE = 1, NOT_A_NUMBER = 2;

// If finite, its magnitude is mantissa * 2^exponent.
struct Number {
  int kind;
  bool negative;
  uint64_t mantissa;
  int exponent;
};

int fraction_bits(int type) {
  return type == F64 ? 52 : type == F32 ? 23 : type == F16 ? 10 : type == BF16 ? 7 : 3;
}
int bias_of(int type) { return (1 << (8 * size_of(type) - fraction_bits(type) - 2)) - 1; }
uint64_t sign_bit(int type) { return 1ul << (8 * size_of(type) - 1); }

// Infinity, or f8e4m3's only NaN.
uint64_t first_special(int type) {
  return type == F8E4M3 ? 0x7ful : uint64_t(2 * bias_of(type) + 1) << fraction_bits(type);
}

int highest_bit(uint64_t x) {
  return x >> 32 != 0 ? 32 + findMSB(uint(x >> 32)) : findMSB(uint(x));
}

Number decode_number(uint64_t bits, int type) {
  if (type == BOOL) return Number(FINITE, false, uint64_t(bits != 0), 0);
  if (is_integer(type)) {
    const Index value = as_integer(bits, type);
    return Number(FINITE, value < 0, uint64_t(value < 0 ? -value : value), 0);
  }
  const uint64_t magnitude = bits & (sign_bit(type) - 1);
  const uint64_t special = first_special(type);
  const int kind = magnitude < special                      ? FINITE
                   : magnitude == special && type != F8E4M3 ? INFINITE
                                                            : NOT_A_NUMBER;
  const int binade = max(int(magnitude >> fraction_bits(type)), 1) - 1;
  return Number(kind, magnitude != bits, magnitude - (uint64_t(binade) << fraction_bits(type)),
                binade + 1 - bias_of(type) - fraction_bits(type));
}

// To nearest, ties to even. The mantissa is at most 2^63.
uint64_t shift_rounding(uint64_t mantissa, int right) {
  if (right <= 0) return mantissa << -right;
  if (right >= 64) return 0ul;
  return (mantissa + (1ul << (right - 1)) - 1 + (mantissa >> right & 1)) >> right;
}

uint64_t encode_float(Number x, int type, bool saturate) {
  const uint64_t special = first_special(type);
  const int fraction = fraction_bits(type);
  uint64_t magnitude = x.kind == FINITE ? 0ul : special;
  if (x.kind == FINITE && x.mantissa != 0) {
    const int top = max(highest_bit(x.mantissa) + x.exponent, 1 - bias_of(type));
    magnitude = min((uint64_t(top + bias_of(type) - 1) << fraction) +
                        shift_rounding(x.mantissa, top - fraction - x.exponent),
                    special);
  }
  if (saturate) magnitude = min(magnitude, special - 1);
  if (x.kind == NOT_A_NUMBER) magnitude = special | 1ul << (fraction - 1);
  return x.negative ? magnitude | sign_bit(type) : magnitude;
}

// Truncated, and clamped to the dtype's range.
uint64_t encode_integer(Number x, int type) {
  if (x.kind == NOT_A_NUMBER) return 0ul;
  uint64_t magnitude = x.exponent >= 0 ? x.mantissa << min(x.exponent, 63)
                                       : x.mantissa >> min(-x.exponent, 63);
  if (x.kind == INFINITE || highest_bit(x.mantissa) + x.exponent >= 64) magnitude = ~0ul;
  const uint64_t sign = sign_bit(type);
  if (!is_signed(type)) return x.negative ? 0ul : min(magnitude, 2 * sign - 1);
  return x.negative ? 0 - min(magnitude, sign) : min(magnitude, sign - 1);
}

// For f32, and the dtypes of fewer bytes.
float decode_as_f32(uint bits, int type) {
  if (type == BOOL) return float(bits != 0);
  if (is_integer(type)) return float(int(as_integer(bits, type)));
  if (type != F8E4M3) return type == F32 ? uintBitsToFloat(bits) : widen_halves(bits, type).x;
  const uint half_bits = (bits & 0x7fu) == 0x7fu ? 0x7fffu : (bits & 0x7fu) << 7;
  return unpackHalf2x16(half_bits | (bits & 0x80u) << 8).x * 256;
}

uint f32_to_f8e4m3(float value, bool saturate) {
  const uint bits = floatBitsToUint(value);
  const uint magnitude = bits & 0x7fffffffu;
  const uint normal = (magnitude - (120u << 23) + 0x7ffffu + (magnitude >> 20 & 1u)) >> 20;
  const uint code = mix(normal, uint(roundEven(abs(value) * 512)), magnitude < 121u << 23);
  return min(code, saturate && magnitude <= 0x7f800000u ? 0x7eu : 0x7fu) | (bits >> 24 & 0x80u);
}

// To an integer of up to 32 bits. An f32 holds the first number past its range, but not the last.
Index f32_to_integer(float value, int type) {
  const uint highest = ~0u >> (32 - 8 * size_of(type) + int(is_signed(type)));
  const float past = float(highest / 2 + 1) * 2;
  const float whole = isnan(value) ? 0 : max(value, is_signed(type) ? -past : 0);
  return value >= past ? Index(highest) : type == U32 ? Index(uint(whole)) : Index(int(whole));
}

uint64_t convert_bits(uint64_t bits, int from, int to, bool saturate) {
  if (from == to) return bits;
  if (is_integer(from) && is_integer(to)) return uint64_t(as_integer(bits, from));
  if (to == BOOL) return uint64_t((is_integer(from) ? bits : bits & (sign_bit(from) - 1)) != 0);
  if ((size_of(from) < 4 || from == F32) && size_of(to) < 8) {
    const float value = decode_as_f32(uint(bits), from);
    if (is_integer(to)) return uint64_t(f32_to_integer(value, to));
    if (to == F8E4M3) return f32_to_f8e4m3(value, saturate);
    return to == F32 ? floatBitsToUint(value) : narrow_to_half(value, to);
  }
  Number x = decode_number(bits, from);
  if (is_integer(to)) return encode_integer(x, to);
  if (size_of(to) < 4) x = decode_number(encode_float(x, F32, false), F32);
  return encode_float(x, to, saturate);
}
