// The two passes of `gpu::CausalConvPlan`, of which FINDS_SLOPES names the first. A line is one
// channel of one sequence.
#include "math.glsl"

// Of a line's history followed by its x.
Real met_at(Index line, int place) {
  const int past = args.taps - 1;
  if (place >= past) return load(X, line * args.steps + place - past);
  return args.has_history == 1 ? load(HISTORY, line * past + place) : Real(0);
}

Real weight(Index line, int tap) { return load(W, Index(uint(line) % args.channels) * args.taps + tap); }

#if FINDS_SLOPES
void main() {
  const Index i = global_thread();
  if (i >= args.count) return;
  precise Real slope = load(G, i);
  if (args.silu == 1) {
    const Index line = quotient(i, args.steps);
    const int step = int(i - line * args.steps);
    precise Real sum = args.has_bias == 1 ? load(BIAS_ROW, uint(line) % args.channels) : Real(0);
    for (int k = 0; k < args.taps; ++k) sum = fma(weight(line, k), met_at(line, step + k), sum);
    const Real sigmoid = op_sigmoid(sum);
    slope *= fma(sigmoid * sum, 1 - sigmoid, sigmoid);
  }
  store(SLOPES, i, slope);
}
#else
void main() {
  const Index line = WORKGROUP;
  const int past = args.taps - 1;
  const Operand slopes = advanced(SLOPES, line * args.steps);
  for (int place = THREAD; place < past + args.steps; place += THREADS) {
    precise Real sum = 0;
    for (int k = max(place - args.steps + 1, 0); k <= min(place, past); ++k) {
      sum = fma(weight(line, k), load(slopes, place - k), sum);
    }
    if (place >= past) store(DX, line * args.steps + place - past, sum);
    if (place < past && args.has_history == 1) store(DHISTORY, line * past + place, sum);
  }
  // The bias is one more tap, which meets ones.
  for (int k = 0; k <= args.taps; ++k) {
    precise Real sum = 0;
    for (int step = THREAD; step < args.steps; step += THREADS) {
      sum = fma(load(slopes, step), k < args.taps ? met_at(line, step + k) : Real(1), sum);
    }
    sum = workgroup_sum(sum);
    if (THREAD == 0 && k < args.taps) store(DW_SUMS, line * args.taps + k, sum);
    if (THREAD == 0 && k == args.taps) store(DBIAS_SUMS, line, sum);
  }
}
#endif
