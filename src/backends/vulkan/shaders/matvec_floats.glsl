// Float weights come 8 to a group, and meet x as it lies.
#include "matvec_source.glsl"

#define Weights Eight
#define Activations Eight

void fetch_x() { fetch_source(); }
void prepare_x() { finish_source(); }

Weights load_weights(int row, int group, int ahead) {
  return load_eight(advanced(WEIGHTS, row * args.row_stride + 8 * group), 8 * ahead);
}
Activations load_activations(int token, int group) { return eight_of_x(((first_token + token) * ROW_GROUPS + group) * 8); }

float add_four(vec4 w, vec4 x, float sum) {
  precise float result = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
  return result;
}

float accumulate(Weights w, Activations x, float sum) {
  REPEAT(i, 2, sum = add_four(four_of(w, WEIGHTS.type, i), four_of(x, X.type, i), sum));
  return sum;
}
