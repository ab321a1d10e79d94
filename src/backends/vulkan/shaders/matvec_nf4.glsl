// NF4 meets x as it lies. A group is a word of 8 codes with one scale, or else a byte.
#include "nf4.glsl"

void fetch_x() {}
void prepare_x() { load_book(); }

#if NF4_RUN == 8
struct Weights {
  uint codes;
  float scale;
};
#define Activations mat2x4

Weights load_weights(int row, int group, int ahead) {
  const uint at = uint(row) * uint(ROW_GROUPS) + uint(group);
  const uint scale = Bits32(ABSMAX.address + 4 * uint64_t(at + ahead >> args.block_shift - 3)).value;
  return Weights(Bits32(WEIGHTS.address + 4 * uint64_t(at) + 4 * ahead).value, uintBitsToFloat(scale));
}

Activations load_activations(int token, int group) {
  const Operand x = advanced(X, ((first_token + token) * ROW_GROUPS + group) * 8);
  return mat2x4(load4(x, 0), load4(x, 4));
}

float accumulate(Weights w, Activations x, float sum) {
  precise float total = 0;
  [[unroll]] for (int i = 0; i < 8; ++i) {
    total = fma(book[w.codes >> 4 * (i ^ (1 - LOW_FIRST)) & 15], x[i / 4][i % 4], total);
  }
  precise float result = fma(total, w.scale, sum);
  return result;
}
#else
#define Weights Index
#define Activations vec2

// The book is not there yet when the first weights are asked for.
Weights load_weights(int row, int group, int ahead) { return Index(row) * ROW_GROUPS + group + ahead; }

Activations load_activations(int token, int group) {
  const Index first = ((first_token + token) * ROW_GROUPS + group) * 2;
  return vec2(load(X, first), load(X, first + 1));
}

float accumulate(Weights at, Activations x, float sum) {
  const vec2 w = weights_of_byte(at);
  precise float result = fma(w.y, x.y, fma(w.x, x.x, sum));
  return result;
}
#endif
