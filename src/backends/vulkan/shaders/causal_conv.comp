// A thread holds a window of eight steps, and slides it back by one for each tap. BIAS_ROW and
// HISTORY are optional.
#include "math.glsl"

Real4 silu(Real4 x) {
#if DOUBLE
  return x / (1 + Real4(op_exp(-x.x), op_exp(-x.y), op_exp(-x.z), op_exp(-x.w)));
#else
  return x / (1 + exp(-x));
#endif
}

void main() {
  const Index item = global_thread();
  if (item >= args.count) return;
  const bool across = args.across_channels != 0;
  const Index inner = across ? args.channels : args.runs;
  const Index outer = across ? args.runs : args.channels;
  const Index line = quotient(item, inner);
  const Index batch = quotient(line, outer);
  const Index channel = across ? item - line * inner : line - batch * outer;
  const Index first = 8 * (across ? line - batch * outer : item - line * inner);
  const Operand x = advanced(X, batch * args.strides_X[0] + channel * args.strides_X[1]);
  const Operand w = advanced(W, channel * args.strides_W[0]);

  Real4 low = read_run(x, first, args.steps, args.strides_X[2]);
  Real4 high = read_run(x, first + 4, args.steps, args.strides_X[2]);
  precise Real4 sums[2] = {Real4(0), Real4(0)};
#ifdef BIAS_ROW
  sums[0] = sums[1] = Real4(load(BIAS_ROW, channel * args.strides_BIAS_ROW[0]));
#endif
  for (int tap = args.taps - 1;; --tap) {
    const Real4 weight = Real4(load(w, tap * args.strides_W[1]));
    sums[0] = fma(weight, low, sums[0]);
    sums[1] = fma(weight, high, sums[1]);
    if (tap == 0) break;
    const Index step = first + tap - args.taps;
    Real earlier = 0;
    if (step >= 0) earlier = load(x, step * args.strides_X[2]);
#ifdef HISTORY
    if (step < 0) {
      earlier = load(HISTORY, batch * args.strides_HISTORY[0] + channel * args.strides_HISTORY[1] +
                                  (step + args.taps - 1) * args.strides_HISTORY[2]);
    }
#endif
    high = Real4(low.w, high.xyz);
    low = Real4(earlier, low.xyz);
  }
  const Operand y = advanced(Y, batch * args.strides_Y[0] + channel * args.strides_Y[1]);
  [[unroll]] for (int i = 0; i < 2; ++i) {
    write_run(y, first + 4 * i, args.steps, args.strides_Y[2], args.silu != 0 ? silu(sums[i]) : sums[i]);
  }
}
