// One step of AdamW on a `gpu::AdamWBatch`. Each workgroup works within one parameter. LR, STEP and
// GRAD_SCALE are optional, and replace their numbers.
#include "math.glsl"

// The words of a member.
const int FIRST_BLOCK = 0, COUNT = 1, IN_RUNS = 2, ROUNDED_TYPE = 3, P = 4, G = 5, M = 6, V = 7, ROUNDED = 8;

Index count;
bool whole;  // The run has four elements, and they are aligned.

Real4 read_four(Operand x, Index first) {
  if (DOUBLE == 0 && whole) return load4(x, first);
  Real4 values = Real4(0);
  [[dont_unroll]] for (int i = 0; i < 4; ++i) {
    if (first + i < count) values[i] = load(x, first + i);
  }
  return values;
}

void write_four(Operand x, Index first, Real4 values) {
  if (DOUBLE == 0 && whole) {
    store4(x, first, vec4(values));
    return;
  }
  [[dont_unroll]] for (int i = 0; i < 4; ++i) {
    if (first + i < count) store(x, first + i, values[i]);
  }
}

void main() {
  int number = 0;
  [[unroll]] for (int jump = MOST / 2; jump > 0; jump /= 2) {
    if (both_hold(number + jump < args.count, args.members[(number + jump) * WORDS + FIRST_BLOCK] <= WORKGROUP)) number += jump;
  }
  Index own[WORDS];
  [[unroll]] for (int i = 0; i < WORDS; ++i) own[i] = args.members[number * WORDS + i];
  const Operand ps = Operand(Address(own[P]), P_TYPE), gs = Operand(Address(own[G]), G_TYPE);
  const Operand ms = Operand(Address(own[M]), M_TYPE), vs = Operand(Address(own[V]), M_TYPE);
  const Operand rounded = Operand(Address(own[ROUNDED]), own[ROUNDED_TYPE] == F16 ? F16 : BF16);
  count = own[COUNT];
  const Index begin = (WORKGROUP - own[FIRST_BLOCK]) * BLOCK_ELEMENTS, end = min(begin + BLOCK_ELEMENTS, count);

  Real step = args.step, lr = args.lr, scale = args.grad_scale;
#ifdef STEP
  step = Real(load_integer(STEP, 0));
#endif
#ifdef LR
  lr = load(LR, 0);
#endif
#ifdef GRAD_SCALE
  scale = load(GRAD_SCALE, 0);
#endif
  // 1 - beta^step, from a logarithm taken in f64. In this form nothing cancels.
  const Real step_size = divide(lr, -op_expm1(step * args.log1));
  const Real root_scale = op_rsqrt(-op_expm1(step * args.log2));
  const Real decay = mad(-lr, args.weight_decay, 1), eps = args.eps;
  const Real beta1 = args.beta1, beta2 = args.beta2, rest1 = args.rest1, rest2 = args.rest2;
  if (step <= 0) {
    report_fault();
    return;
  }

  for (Index first = begin + 4 * THREAD; first < end; first += 4 * THREADS) {
    whole = own[IN_RUNS] != 0 && first + 4 <= count;
    precise Real4 p = read_four(ps, first), g = read_four(gs, first), m = read_four(ms, first), v = read_four(vs, first);
    g *= scale;
    m = m * beta1 + g * rest1;
    v = v * beta2 + g * rest2 * g;
    p = p * decay - step_size * (m / (sqrt(v) * root_scale + eps));
    write_four(ps, first, p);
    write_four(ms, first, m);
    write_four(vs, first, v);
    if (P_TYPE == F32 && own[ROUNDED] != 0) write_four(rounded, first, p);
  }
}
