// What the forward shaders on cooperative matrices share. With two TERMS, f32 queries and the weights go
// in as the sum of two halves.
#include "attention_splits.glsl"
#include "band_matrices.glsl"

// A power of two that brings an f32 row to the middle of f16's range, from the bits of its largest element.
float leveller_for(uint magnitude) {
  return TERMS == 1 ? 1.0 : uintBitsToFloat(uint(127 + min(135 - int(magnitude >> 23), 100)) << 23);
}

// On the bits, since a compiler may drop a conversion to a half and back.
float first_term(float whole) {
  const uint dropped = HOLDS_BF16 == 0 ? 0x1fffu : 0xffffu;
  return TERMS == 1 ? whole : uintBitsToFloat(floatBitsToUint(whole) + (dropped + 1) / 2 & ~dropped);
}

// The bits of the half that stands for a term, as an f16 whichever the half is.
float16_t term_of(float whole, int term) {
  const float part = term == 0 ? first_term(whole) : whole - first_term(whole);
  return HOLDS_BF16 == 0 ? float16_t(part) : unpackFloat2x16(floatBitsToUint(part) + 0x8000u).y;
}

// A run of eight halves, or zeros from `width` on.
uvec4 read_halves(Operand row, int first, int width) {
  return first < width ? Bits128(row.address + 2 * first).value : uvec4(0);
}

bvec4 are_special(vec4 run) { return equal(floatBitsToUint(run) & 0x7f800000u, uvec4(0x7f800000u)); }

// A hidden value that is not finite spoils a product of matrices, though its weight is 0. This sums
// one run of a row again, over those keys of `own` that the row sees.
vec4 repaired(int row, int column, ivec2 own, float origin) {
  const ivec2 window = window_of(row);
  vec4 sum = vec4(0);
  for (int key = max(window.x, own.x); key < min(window.y, own.y); ++key) {
    const ivec2 slot = slot_of(key, true);
    if (!is_live(slot)) continue;
    float product = 0;
    [[dont_unroll]] for (int d = 0; d < KEY_SIZE; d += 4) {
      product += dot(read_run(ROW_OF(Q, args.q_strides, row), d, KEY_SIZE, 1),
                     read_run(CACHED(K, args.k_strides, slot), d, KEY_SIZE, 1));
    }
    const float score = score_of(product, row, key);
    if (score == -INFINITY) continue;
    sum += exp(score - origin) * read_run(CACHED(V, args.v_strides, slot), column, VALUE_SIZE, 1);
  }
  return sum;
}
