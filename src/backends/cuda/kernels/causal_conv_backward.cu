// The two kernels of `gpu::CausalConvPlan`. A line is one channel of one sequence.
#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/conv_scan_backward_arguments.cuh"

namespace stoker::cuda {

/// Of a line's history followed by its x.
template <class T>
Wide<T> met_at(const CausalGradientArguments& args, Index line, int place) {
  const int past = args.taps - 1;
  if (place >= past) return widen(*typed<T>(args.x, line * args.steps + place - past));
  return args.history != nullptr ? widen(*typed<T>(args.history, line * past + place)) : 0;
}

template <class T>
void causal_slopes(const CausalGradientArguments& args) {
  using W = Wide<T>;
  await_inputs();
  for (Index i = grid_thread(); i < args.count; i += grid_threads()) {
    W slope = widen(*typed<T>(args.g, i));
    if (args.silu) {
      const int line = i / args.steps;
      const int step = i - Index{line} * args.steps;
      const Index channel = line % args.channels;
      const T* w = typed<T>(args.w, channel * args.taps);
      W sum = args.bias != nullptr ? widen(*typed<T>(args.bias, channel)) : 0;
      for (int k = 0; k < args.taps; ++k)
        sum = fma(widen(w[k]), met_at<T>(args, line, step + k), sum);
      const W sigmoid = 1 / (1 + exp(-sum));
      slope *= fma(sigmoid * sum, 1 - sigmoid, sigmoid);
    }
    *typed<W>(args.slopes, i) = slope;
  }
}

template <class T>
void causal_lines(const CausalGradientArguments& args) {
  using W = Wide<T>;
  const Index line = blockIdx.x;
  const int past = args.taps - 1;
  const W* slopes = typed<W>(args.slopes, line * args.steps);
  const T* w = typed<T>(args.w, Index{blockIdx.x % args.channels} * args.taps);
  await_inputs();
  for (int place = threadIdx.x; place < past + args.steps; place += blockDim.x) {
    W sum = 0;
    for (int k = max(place - args.steps + 1, 0); k <= min(place, past); ++k) {
      sum = fma(widen(w[k]), slopes[place - k], sum);
    }
    if (place >= past) {
      *typed<T>(args.dx, line * args.steps + place - past) = narrow<T>(sum);
    } else if (args.dhistory != nullptr) {
      *typed<T>(args.dhistory, line * past + place) = narrow<T>(sum);
    }
  }
  // The bias is one more tap, which meets ones.
  for (int k = 0; k <= args.taps; ++k) {
    W sum = 0;
    for (int step = threadIdx.x; step < args.steps; step += blockDim.x) {
      sum = fma(slopes[step], k < args.taps ? met_at<T>(args, line, step + k) : W(1), sum);
    }
    sum = block_reduce(sum, W(0), Sum{});
    W* to = k < args.taps ? typed<W>(args.dw_sums, line * args.taps + k)
                          : typed<W>(args.dbias_sums, line);
    if (threadIdx.x == 0) *to = sum;
  }
}

}  // namespace stoker::cuda
