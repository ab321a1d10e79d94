// Readies X for the cooperative product: a workgroup writes one row as halves of type HALF, padded
// with zeros. An f32 row is first brought into f16's range by a power of two, which goes to SCALES.
// With two TERMS, what rounding took from the row follows it.
#include "common.glsl"

// Rounded to the precision of HALF, on the bits: a driver may drop a conversion there and back.
vec4 leading_bits(vec4 values) {
  const uint unit = HALF == F16 ? 0x2000u : 0x10000u;
  return mix(uintBitsToFloat((floatBitsToUint(values) + unit / 2) & ~(unit - 1)), values, isnan(values));
}

void main() {
  const Index row = WORKGROUP;
  const Operand x = advanced(X, row * args.k);
  const Index width = args.k;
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
      const vec4 kept = term + 1 < TERMS ? leading_bits(values) : values;
      Bits64(address_of(HALVES, (row * TERMS + term) * args.padded_k + first)).value =
          uvec2(narrow_to_halves(kept.xy, HALF), narrow_to_halves(kept.zw, HALF));
      values = mix(values - kept, vec4(0), isinf(kept));
    }
  }
}
