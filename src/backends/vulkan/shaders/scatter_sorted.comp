// A thread sums RUN elements of one slice of index_add, taking its addends in order: from the
// sorted KEYS, or else by looking through all INDICES.
#include "scatter.glsl"

const int VECTORS = (RUN + 3) / 4;
vec4 sums[VECTORS];

uvec4 load_run(Operand x, Index i) {
  return RUN > 1 ? Bits128(address_of(x, i)).value : uvec4(floatBitsToUint(load(x, i)), 0, 0, 0);
}

void add(uvec4 run) {
#if RUN == 8
  sums[0] += vec4(widen_halves(run.x, Y.type), widen_halves(run.y, Y.type));
  sums[1] += vec4(widen_halves(run.z, Y.type), widen_halves(run.w, Y.type));
#else
  sums[0] += uintBitsToFloat(run);
#endif
}

void main() {
  if (!find_line()) return;
  const Index slot = own_lane;
  const uvec4 base = load_run(X, offset_of(BASE, slot));
  [[unroll]] for (int i = 0; i < VECTORS; ++i) sums[i] = vec4(uintBitsToFloat(0x80000000u));
#ifdef KEYS
  const uint end = uint(load_bits(STARTS, slot + 1));
  for (uint k = uint(load_bits(STARTS, slot)); k < end; ++k) {
    add(load_run(ADDENDS, offset_of(SRC, Index(uint(load_bits(KEYS, k))))));
  }
#else
  for (int j = 0; j < args.addends; ++j) {
    const Index named = load_integer(INDICES, offset_of(IDX, j));
    if (accept(named) && named == slot) add(load_run(ADDENDS, offset_of(SRC, j)));
  }
#endif
  add(base);
  const Index to = offset_of(OUT, slot);
#if RUN == 8
  Bits128(address_of(Y, to)).value =
      uvec4(narrow_to_halves(sums[0].xy, Y.type), narrow_to_halves(sums[0].zw, Y.type),
            narrow_to_halves(sums[1].xy, Y.type), narrow_to_halves(sums[1].zw, Y.type));
#elif RUN == 4
  store4(Y, to, sums[0]);
#else
  store(Y, to, sums[0].x);
#endif
}
