// Each warp takes a span of x, as `gpu::NonzeroPlan` says.
#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/move_arguments.cuh"

namespace stoker::cuda {

/// Each element writes one entry: its position, or a zero of the tail. Instructions bound it before
/// memory does, so within a span it counts in 32 bits.
template <class T, bool kDense>
void nonzero(const NonzeroArguments& args) {
  constexpr int kBatch = 8;
  const int warps = blockDim.x / 32;
  const Index begin = (Index{blockIdx.x} * warps + warp()) * args.span;
  const int length = max(min(args.span, args.elements.count - begin), Index{0});
  Index* by_warp = args.counts + gridDim.x + blockIdx.x * warps;
  const T mask = args.mask;
  const auto for_each_element = [&](auto use) {
    for (int first = 0; first < length; first += 32 * kBatch) {
      const T* own = typed<T>(args.x, begin + first + lane());
      T values[kBatch]{};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int at = first + i * 32 + lane();
        if (at >= length) continue;
        values[i] = kDense ? own[i * 32] : *typed<T>(args.x, locate(args.elements, begin + at)[0]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) use(first + i * 32 + lane(), (values[i] & mask) != 0);
    }
  };
  await_inputs();

  if (args.counting) {
    int found = 0;
    for_each_element([&](int, bool set) { found += set; });
    const int in_warp = warp_reduce(found, Sum{});
    const Index in_block = block_reduce(Index{found}, Index{0}, Sum{});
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

  const Index step = kDense ? 1 : args.positions_step;
  Index* const hits = args.positions + before * step;
  Index* const misses = args.positions + (total + begin - before) * step;
  const u32 lower_lanes = (1U << lane()) - 1;
  int found = 0;
  for_each_element([&](int at, bool set) {
    const u32 lanes = __ballot_sync(~0U, set);
    const int earlier = found + __popc(lanes & lower_lanes);
    Index* entry = (set ? hits : misses) + (set ? earlier : at - earlier) * step;
    if (at < length) *entry = set ? begin + at : 0;
    found += __popc(lanes);
  });
}

}  // namespace stoker::cuda
