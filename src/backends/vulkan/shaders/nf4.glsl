// Dense NF4 weights and their ABSMAX. Packing leaves them as they are. The host gives NF4_BOOK.
#include "common.glsl"

const float NF4_ENTRIES[16] = NF4_BOOK;

shared float book[16];

// Every thread must call it before any reads the book.
void load_book() {
  if (THREAD < 16) book[THREAD] = NF4_ENTRIES[THREAD];
  barrier();
}

// Weights are counted through the whole matrix.
float scale_at(Index weight) {
  const Index block = args.block_shift >= 0 ? weight >> args.block_shift : quotient(weight, args.block_size);
  return uintBitsToFloat(Bits32(ABSMAX.address + 4 * block).value);
}

// Of weight `i` of some bytes.
int shift_of(int i) { return 4 * (i ^ (1 - args.low_first)); }

#ifdef WEIGHTS
vec2 weights_of_byte(Index at) {
  const uint codes = load_u8(WEIGHTS.address + at);
  return vec2(book[codes >> shift_of(0) & 15], book[codes >> shift_of(1) & 15]) *
         vec2(scale_at(2 * at), scale_at(2 * at + 1));
}
#endif

// As in groups.glsl, for blocks of whole groups and codes that are aligned to 16 bytes.
#ifdef FORMAT
struct Group {
  uvec4 codes;
  float scale;
};

Group load_group(Index row, int index) {
  const Index at = row * args.groups + index;
  return Group(Bits128(WEIGHTS.address + 16 * at).value, scale_at(32 * at));
}

vec4 decode(Group group, int word) {
  const uint codes = group.codes[word / 2] >> word % 2 * 16;
  vec4 weights;
  [[unroll]] for (int i = 0; i < 4; ++i) weights[i] = book[codes >> shift_of(i) & 15];
  return weights * group.scale;
}
#endif
