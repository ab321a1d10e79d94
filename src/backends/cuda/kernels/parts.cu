#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/conv_scan_backward_arguments.cuh"

namespace stoker::cuda {

/// Each of a result's lanes adds up some of its parts, and the lanes then meet in a tree.
template <class T>
void add_parts(const PartsArguments& args) {
  using W = Wide<T>;
  constexpr int kThreads = 256;
  __shared__ W totals[kThreads];
  const int width = kThreads / args.lanes;
  const int own_lane = threadIdx.x / width;
  await_inputs();
  for (Index first = Index{blockIdx.x} * width; first < args.count;
       first += Index{gridDim.x} * width) {
    const Index i = first + threadIdx.x % width;
    W total = 0;
    if (i < args.count) {
      const W* sums =
          typed<W>(args.sums, i / args.inner * args.parts * args.inner + i % args.inner);
#pragma unroll 4
      for (Index part = own_lane; part < args.parts; part += args.lanes)
        total += sums[part * args.inner];
    }
    for (int half = args.lanes / 2; half > 0; half /= 2) {
      totals[threadIdx.x] = total;
      __syncthreads();
      if (own_lane < half) total += totals[threadIdx.x + half * width];
      __syncthreads();
    }
    if (own_lane == 0 && i < args.count) {
      *typed<T>(args.out, args.first + i / args.run * args.stride + i % args.run) =
          narrow<T>(total);
    }
  }
}

}  // namespace stoker::cuda
