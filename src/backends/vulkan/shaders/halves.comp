// Readies X for the cooperative product: a workgroup writes one row as halves of type HALF, padded
// with zeros. An f32 row is first brought into f16's range by a power of two, which goes to SCALES.
// With two TERMS, what rounding took from the row follows it.
#include "common.glsl"

void main() {
  const Index row = WORKGROUP;
  const Operand x = advanced(X, row * args.k);
  const Index width = row < args.m ? args.k : 0;
  float factor = 1;
  if (X.type != HALF) {
    uvec4 highest = uvec4(0);
    for (Index first = 4 * THREAD; first < width; first += 4 * THREADS) {
      const uvec4 exponents = floatBitsToUint(read_run(x, first, width, 1)) >> 23 & 0xffu;
      highest = max(highest, mix(exponents, uvec4(0), equal(exponents, uvec4(255))));
    }
    const int exponent = int(workgroup_max(float(max(max(highest.x, highest.y), max(highest.z, highest.w)))));
    factor = uintBitsToFloat(uint(127 + min(141 - exponent, 100)) << 23);
  }
  if (THREAD == 0) store(SCALES, row, uintBitsToFloat(0x7f000000u - floatBitsToUint(factor)));

  for (Index first = 4 * THREAD; first < args.padded_k; first += 4 * THREADS) {
    precise vec4 values = read_run(x, first, width, 1) * factor;
    [[unroll]] for (int term = 0; term < TERMS; ++term) {
      const uvec2 pairs = uvec2(narrow_to_halves(values.xy, HALF), narrow_to_halves(values.zw, HALF));
      Bits64(address_of(HALVES, (row * TERMS + term) * args.padded_k + first)).value = pairs;
      const vec4 kept = vec4(widen_halves(pairs.x, HALF), widen_halves(pairs.y, HALF));
      values = mix(values - kept, vec4(0), isinf(kept));
    }
  }
}
