// The elementwise driver, which serves formulas, casts, copies and cache writes. A thread takes
// one run: an element, or with ALIGNED four floats or the 16 bytes of a copy.
//
// FORMULA, if defined, is a function body on x0, x1, ..., which INPUT(i) gives INPUTS of.
#include "cast.glsl"
#include "math.glsl"

#ifdef FORMULA
#if INTEGERS
#define T Index
#else
#define T Real
#endif
T evaluate(T x[INPUTS]) { FORMULA }

void apply(Operand y) {
  T x[INPUTS];
#if ALIGNED
  vec4 runs[INPUTS];
  [[unroll]] for (int i = 0; i < INPUTS; ++i) runs[i] = load4(INPUT(i), at[i + 1]);
  vec4 results;
  [[unroll]] for (int e = 0; e < 4; ++e) {
    [[unroll]] for (int i = 0; i < INPUTS; ++i) x[i] = runs[i][e];
    results[e] = evaluate(x);
  }
  store4(y, at[0], results);
#elif INTEGERS
  [[unroll]] for (int i = 0; i < INPUTS; ++i) x[i] = load_integer(INPUT(i), at[i + 1]);
  store_bits(y, at[0], uint64_t(evaluate(x)));
#else
  [[unroll]] for (int i = 0; i < INPUTS; ++i) x[i] = load(INPUT(i), at[i + 1]);
  store(y, at[0], evaluate(x));
#endif
}
#else
void apply(Operand y) {
  const Operand x = INPUT(0);
#if !ALIGNED
  store_bits(y, at[0], convert_bits(load_bits(x, at[1]), x.type, y.type, args.saturate != 0));
#elif CONVERTS
  store4(y, at[0], load4(x, at[1]));
#else
  Bits128(address_of(y, at[0])).value = Bits128(address_of(x, at[1])).value;
#endif
}
#endif

void main() {
  const Index step = global_thread();
  if (step >= args.count) return;
  locate(step);
#ifdef POSITION
  const Index position = load_integer(POSITION, 0);
  if (position < 0 || position > args.last_position) {
    report_fault();
    return;
  }
  at[0] += position * args.position_step;
#endif
  apply(Y);
}
