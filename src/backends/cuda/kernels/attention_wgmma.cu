// Attention in halves on Hopper. One warpgroup copies keys and values into a ring of slots in
// shared memory, and each of two others owns 64 rows. Those take turns on the tensor cores, and
// each weighs one tile's scores while it adds the values of the tile before.
#include "backends/cuda/kernels/attention_tiles.cuh"
#include "backends/cuda/kernels/warpgroup.cuh"

namespace stoker::cuda {

template <class Half, int kDepth, int kValueDepth, bool kPaged, class Mask>
class WarpgroupAttention {
 public:
  static constexpr int kSlots = AttentionTiles::kSlots;

  /// Item 2t of the ring is the keys of tile t, and item 2t + 1 its values.
  struct Ring {
    PhaseBarrier filled[kSlots];
    PhaseBarrier emptied[kSlots];
  };

  WarpgroupAttention(const AttentionArguments& args, Ring& ring, char* shared)
      : tile_(args), ring_(ring), slots_(shared + -shared_address(shared) % 1024) {}

  void run() {
    groups_ = ceil_div(tile_.rows, 64);
    if (threadIdx.x < kSlots) {
      ring_.filled[threadIdx.x].begin(128);
      ring_.emptied[threadIdx.x].begin(4 * groups_);
    }
    __syncthreads();
    await_inputs();
    if (!tile_.take_share()) return;
    tiles_ = ceil_div(max(tile_.end - tile_.begin, 0), kKeys);
    // The shuffle tells the compiler that a warp agrees on this.
    const int role = __shfl_sync(~0U, threadIdx.x / 128, 0);
    if (role == 0) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
      copy_all();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
      if (role <= groups_) attend(role - 1);
    }
  }

 private:
  static constexpr int kKeys = AttentionTiles::kGroupKeys;
  static constexpr int kSlotBytes = AttentionTiles{kDepth, kValueDepth}.slot_bytes();
  static constexpr int kPanelBytes = kKeys * 128;
  using Tile = TensorTile<Half, Half, kDepth, kValueDepth, true, kPaged, Mask,
                          AttentionTiles::kGroupRows, kKeys>;
  using Fragment = Tile::Fragment;

  template <bool kValues>
  void copy(int tile, const Slot& slot) {
    const int item = 2 * tile + kValues;
    ring_.emptied[item % kSlots].await(item / kSlots - 1);
    tile_.template fetch<kValues>(slots_ + item % kSlots * kSlotBytes, tile_.begin + tile * kKeys,
                                  slot);
    ring_.filled[item % kSlots].arrive_after_copies();
  }

  void copy_all() {
    for (int tile = 0; tile < tiles_; ++tile) {
      const Slot slot = tile_.look_up(tile_.begin + tile * kKeys);
      copy<false>(tile, slot);
      copy<true>(tile, slot);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  u64 take(u32 item) const {
    ring_.filled[item % kSlots].await(item / kSlots);
    show_to_engines();
    return panel_descriptor(shared_address(slots_) + item % kSlots * kSlotBytes, kPanelBytes);
  }
  void release(u32 item) {
    if (lane() == 0) ring_.emptied[item % kSlots].arrive();
  }

  // Barriers 2 and 3 pass the turn between the two groups.
  void await_turn(int group) const {
    if (groups_ == 2) asm volatile("bar.sync %0, 256;" ::"r"(2 + group) : "memory");
  }
  void pass_turn(int group) const {
    if (groups_ == 2) asm volatile("bar.arrive %0, 256;" ::"r"(3 - group) : "memory");
  }

  void start_scores(u64 keys) {
    open_products();
    start_product<Half, false, false>(scores_, q_[0][0], keys);
#pragma unroll
    for (int step = 1; step < kDepth / 16; ++step) {
      start_product<Half, true, false>(scores_, q_[step][0],
                                       keys + (step / 4 * kPanelBytes + step % 4 * 32) / 16);
    }
    close_products();
  }

  void start_values(u64 values) {
    pin(sums_);
    open_products();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      start_product<Half, true, true>(sums_, p_[step][0], values + step * 16 * 128 / 16);
    }
    close_products();
  }

  void round_weights() {
#pragma unroll
    for (int e = 0; e < kKeys / 4; ++e) {
      Tile::put(p_[e / 4], e % 4, scores_[2 * e], scores_[2 * e + 1]);
    }
  }

  void pass_over_keys(int group) {
    if (group == 1) pass_turn(group);
    start_scores(take(0));
    await_products<0>(scores_);
    release(0);
    softmax_.weigh(tile_.args, scores_, tile_.begin);
    round_weights();
    for (int tile = 1; tile < tiles_; ++tile) {
      const u64 keys = take(2 * tile);
      const u64 values = take(2 * tile - 1);
      await_turn(group);
      start_scores(keys);
      start_values(values);
      pass_turn(group);
      await_products<1>(scores_);
      release(2 * tile);
      // A mask is read into the registers that the last weights still hold.
      if constexpr (Tile::Softmax::kMasked) await_products<0>(sums_);
      softmax_.weigh(tile_.args, scores_, tile_.begin + tile * kKeys);
      await_products<0>(sums_);
      release(2 * tile - 1);
      softmax_.rescale(sums_);
      round_weights();
    }
    start_values(take(2 * tiles_ - 1));
    if (group == 0) await_turn(group);  // The last turn that was passed.
    await_products<0>(sums_);
  }

  void attend(int group) {
    const int first_row = 16 * (warp() - 4);
    tile_.load_queries(first_row, softmax_, [&](int step) -> Fragment& { return q_[step]; });
#pragma unroll
    for (float& sum : sums_) sum = 0;
    if (tiles_ > 0) pass_over_keys(group);
    tile_.write_rows(first_row, softmax_, sums_);
    tile_.merge_splits(threadIdx.x - 128, 128 * groups_);
  }

  Tile tile_;
  Ring& ring_;
  char* slots_;
  int groups_;  ///< That have rows.
  int tiles_;
  Tile::Softmax softmax_;
  Fragment q_[kDepth / 16];
  Fragment p_[kKeys / 16];
  float scores_[kKeys / 2];
  Tile::Sums sums_;
};

template <class Half, int kDepth, int kValueDepth, bool kPaged, class Mask>
void attention_wgmma(const AttentionArguments& args) {
  using Attention = WarpgroupAttention<Half, kDepth, kValueDepth, kPaged, Mask>;
  __shared__ typename Attention::Ring ring;
  extern __shared__ Vector<char, 16> shared[];
  Attention(args, ring, shared->items).run();
}

}  // namespace stoker::cuda
