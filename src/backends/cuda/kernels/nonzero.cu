// Each warp takes a span of x, as `gpu::NonzeroPlan` says.
#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/move_arguments.cuh"

namespace stoker::cuda {

/// Each element writes one entry: its position, or a zero of the tail.
template <class T, bool kOneAxis>
void nonzero(const NonzeroArguments& args) {
  constexpr int kBatch = 8;
  const int warps = blockDim.x / 32;
  const Index size = args.elements.count;
  const Index begin = (Index{blockIdx.x} * warps + warp()) * args.span;
  const Index end = min(begin + args.span, size);
  Index* by_warp = args.counts + gridDim.x + blockIdx.x * warps;
  const auto for_each_element = [&](auto use) {
    for (Index first = begin; first < end; first += 32 * kBatch) {
      T values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Index at = min(first + i * 32 + lane(), end - 1);
        values[i] = *typed<T>(args.x, kOneAxis ? at * args.elements.axes[0].strides[0]
                                               : locate(args.elements, at)[0]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Index at = first + i * 32 + lane();
        use(at, at < end && (values[i] & T(args.mask)) != 0);
      }
    }
  };
  await_inputs();

  if (args.counting) {
    Index found = 0;
    for_each_element([&](Index, bool set) { found += set; });
    const Index in_warp = warp_reduce(found, Sum{});
    const Index in_block = block_reduce(found, Index{0}, Sum{});
    if (lane() == 0) by_warp[warp()] = in_warp;
    if (threadIdx.x == 0) args.counts[blockIdx.x] = in_block;
    __syncthreads();
  }
  if (!args.listing) return;
  Index total = 0;
  Index before = 0;
  for (int block = threadIdx.x; block < gridDim.x; block += blockDim.x) {
    const Index count = args.counts[block];
    total += count;
    if (block < blockIdx.x) before += count;
  }
  total = block_reduce(total, Index{0}, Sum{});
  before = block_reduce(before, Index{0}, Sum{}) +
           warp_reduce(lane() < warp() ? by_warp[lane()] : 0, Sum{});
  if (grid_thread() == 0) *args.count = total;
  Index next = before;
  for_each_element([&](Index at, bool set) {
    const u32 lanes = __ballot_sync(~0U, set);
    if (set)
      args.positions[(next + __popc(lanes & ((1U << lane()) - 1))) * args.positions_step] = at;
    next += __popc(lanes);
  });
  for (Index i = total + begin - before + lane(); i < total + end - next; i += 32) {
    args.positions[i * args.positions_step] = 0;
  }
}

}  // namespace stoker::cuda
