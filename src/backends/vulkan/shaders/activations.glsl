// How quantised weights meet x: in groups of 32 codes of 8 bits, whose dot products are exact.
#include "groups.glsl"

// Of a group of x. The bits of what a code times a weight's byte is worth; and the sum of the codes,
// or with two parts, of each part's in 16 bits.
#define Totals ivec2

// `w` holds unsigned bytes if AFFINE.
int dot_bytes(uint w, uint x, int sum) {
#if INTEGER_DOT
  return sum + (AFFINE ? dotPacked4x8EXT(w, int(x)) : dotPacked4x8EXT(int(w), int(x)));
#else
  [[unroll]] for (int at = 0; at < 32; at += 8) {
    const int weight = AFFINE ? int(bitfieldExtract(w, at, 8)) : bitfieldExtract(int(w), at, 8);
    sum += weight * bitfieldExtract(int(x), at, 8);
  }
  return sum;
#endif
}

uint round_four(vec4 values, float per_step) {
  // Adding 1.5 * 2^23 rounds, and leaves the integer in the low byte.
  precise vec4 rounded = fma(values, vec4(per_step), vec4(12582912.0));
  const uvec4 bytes = floatBitsToUint(rounded) & 0xffu;
  return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

// Four neighbouring threads round a group, and each gets the codes of its eight. The first gets the
// totals.
uvec2 round_eight(vec4 low, vec4 high, out Totals totals) {
  // As integers, magnitudes keep their order and NaN is on top.
  const uvec4 highest = max(floatBitsToUint(low) & 0x7fffffffu, floatBitsToUint(high) & 0x7fffffffu);
  uint bits = max(max(highest.x, highest.y), max(highest.z, highest.w));
  bits = max(bits, subgroupShuffleXor(bits, 1));
  const float largest = uintBitsToFloat(max(bits, subgroupShuffleXor(bits, 2)));
  precise float per_step = largest > 1e-36 ? 127 / largest : 0;
  const uvec2 codes = uvec2(round_four(low, per_step), round_four(high, per_step));
  int sum = 0;
  if (AFFINE) {
    sum = dot_bytes(EACH_BYTE, codes.y, dot_bytes(EACH_BYTE, codes.x, 0));
    sum += subgroupShuffleXor(sum, 1);
    const int other = subgroupShuffleXor(sum, 2);
    sum = PARTS == 1 ? (sum + other) * int(1 / BYTE_VALUE) : bitfieldInsert(sum, other, 16, 16);
  }
  precise float unit = largest * (BYTE_VALUE / 127);
  totals = Totals(floatBitsToInt(unit), sum);
  return codes;
}

float unit_of(Totals totals) { return intBitsToFloat(totals.x); }
int code_sum_of(Totals totals, int part) { return PARTS == 1 ? totals.y : bitfieldExtract(totals.y, 16 * part, 16); }

// What a sum of codes is multiplied by, besides m. One part's sum comes in the bytes' unit. Two would
// not fit.
const float CODE_SUM_VALUE = PARTS == 1 ? -1 : -1 / BYTE_VALUE;

// The factors of a part's dot product and of its sum of codes. Both are exact.
float scale_of(Group group, int part) {
  precise float scale = d_of(group.header) * float(step_of(group, part));
  return scale;
}
float offset_of(Group group, int part) {
  precise float offset = m_of(group.header) * CODE_SUM_VALUE * float(offset_step_of(group, part));
  return offset;
}
