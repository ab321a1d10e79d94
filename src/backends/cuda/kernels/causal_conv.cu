#include "backends/cuda/kernels/state_space.cuh"

namespace stoker::cuda {

inline float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }
inline double silu(double x) { return x / (1 + exp(-x)); }

/// A thread holds a window of kRun steps, and slides it back by one for each tap.
template <class T, int kRun, bool kAligned>
void causal_conv(const CausalConvArguments& args) {
  using W = Wide<T>;
  const Index runs = ceil_div<Index>(args.steps, kRun);
  const Index inner = args.across_channels ? args.channels : runs;
  const Index outer = args.across_channels ? runs : args.channels;
  await_inputs();
  for (Index item = grid_thread(); item < args.batch * outer * inner; item += grid_threads()) {
    const Index line = item / inner;
    const Index batch = line / outer;
    const Index channel = args.across_channels ? item - line * inner : line - batch * outer;
    const Index first = kRun * (args.across_channels ? line - batch * outer : item - line * inner);
    const Line<T, kRun, kAligned> x{element<T>(args.x, batch, channel), args.steps,
                                    args.x.strides[2]};
    const Line<T, kRun, kAligned> y{element<T>(args.y, batch, channel), args.steps,
                                    args.y.strides[2]};

    Vector<W, kRun> window = widen(x.read(first));
    Vector<W, kRun> sums;
    const W bias = element_or_zero<T>(args.bias, channel);
    const T* w = element<T>(args.w, channel, args.taps - 1);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sums[i] = fma(widen(*w), window[i], bias);
#pragma unroll 3
    for (Index back = 1; back < args.taps; ++back) {
      const Index step = first - back;
      const W earlier =
          step >= 0 ? widen(x.data[step * x.step])
                    : element_or_zero<T>(args.history, batch, channel, step + args.taps - 1);
      const W weight = widen(w[-back * args.w.strides[1]]);
#pragma unroll
      for (int i = kRun - 1; i >= 0; --i) {
        window[i] = i > 0 ? window[i - 1] : earlier;
        sums[i] = fma(weight, window[i], sums[i]);
      }
    }
    if (args.silu) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums[i] = silu(sums[i]);
    }
    y.write(first, narrow<T>(sums));
  }
}

}  // namespace stoker::cuda
