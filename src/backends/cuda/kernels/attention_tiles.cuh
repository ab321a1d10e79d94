// What the kernels whose warps each own whole rows share: bringing the cache in, and results out.
#pragma once

#include "backends/cuda/kernels/attention_operands.cuh"
#include "backends/cuda/kernels/attention_shares.cuh"

namespace stoker::cuda {

/// Head sizes are padded with zeros to kDepth and kValueDepth.
template <class Q, class Half, int kDepth, int kValueDepth, bool kAligned, bool kPaged, int kRows,
          int kKeys>
struct TensorTile : KeyShare<Q, Half, kValueDepth, kAligned, kPaged, kRows, kKeys> {
  using KeyShare<Q, Half, kValueDepth, kAligned, kPaged, kRows, kKeys>::KeyShare;

  /// Segments are there to match attention_decode.cu's bits, which longer tiles of keys cannot.
  static constexpr bool kSegments = kKeys <= AttentionTiles::kDecodeKeys;

  /// Eight of the first 128 threads copy each key, so a warp takes four of every 16. Each lane
  /// looks up one of its warp's keys, from `base` on.
  Slot look_up(int base) const {
    const int key = lane() / 4 * 16 + warp() * 4 + lane() % 4;
    return kPaged && key < kKeys ? this->slot_in_share(base + key) : Slot{};
  }

  /// Those threads start copying the keys or the values.
  template <bool kValues, int kUnroll = kKeys / 16>
  void fetch(char* tile, int base, const Slot& looked_up) const {
    const AttentionArguments& args = this->args;
    const AttentionArguments::Operand& cache = kValues ? args.v : args.k;
    const int width = kValues ? args.value_depth : args.depth;
    const int key = threadIdx.x / 8;
    const Half* own = looked_up.live ? this->template cached<Half>(cache, looked_up) : nullptr;
    char* target = tile + offset_in_panels<kKeys>(key, threadIdx.x % 8);
#pragma unroll(kUnroll)
    for (int n = 0; n < kKeys / 16; ++n) {
      const Slot slot = kPaged ? Slot{} : this->slot_in_share(base + key + 16 * n);
      const Half* line =
          kPaged ? bit_cast<Half*>(__shfl_sync(~0U, bit_cast<u64>(own), 4 * n + key % 4))
                 : this->template cached<Half>(cache, slot);
      const bool live = kPaged ? line != nullptr : slot.live;
      fetch_line<kKeys, kValues ? kValueDepth : kDepth, kAligned>(target + 16 * 128 * n, line,
                                                                  live ? width : 0);
    }
  }

  /// Writes a row's state, which began at key `from`. `sum(e)` is the lane's part. A block that has
  /// segments has them all, and merges them as it goes, in state 0. The whole warp must call it.
  template <class Read>
  void end_state(int from, int row, RowTotal total, Read sum) const {
    const bool segmented = this->args.segmented;
    const int to = this->state_end(from);
    if (kSegments && from != this->begin && row < this->rows) {
      float* state = this->state_of(0, row);
      const Merger merge(this->total_in(state), total);
      total = merge.joined;
#pragma unroll
      for (int n = 0; n < kValueDepth / 8; ++n) {
        const Vector<float, 2> earlier = load<2>(state + column_of(4 * n));
        sum(2 * n) = merge(earlier[0], sum(2 * n));
        sum(2 * n + 1) = merge(earlier[1], sum(2 * n + 1));
      }
    }
    __syncwarp();
    const int state = !segmented ? this->state_at(from) : to < this->end ? 0 : this->kOutput;
    this->template write_row<kValueDepth / 8>({state, row, column_of(0)}, {this->first, to}, total,
                                              sum);
  }
};

}  // namespace stoker::cuda
