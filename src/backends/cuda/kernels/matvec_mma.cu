// Up to eight tokens times a packed weight on Hopper, to the same bits as gemm_wgmma.cu gives.
//
// A warp takes one slice of a tile of 16 rows, and keeps its own ring of stages filled. So the
// slices of a row meet within a block, and no warp waits for another until they do.
#include "backends/cuda/kernels/chained_rope.cuh"
#include "backends/cuda/kernels/staged_weights.cuh"
#include "backends/cuda/kernels/warpgroup.cuh"

namespace stoker::cuda {

/// True in one lane of the warp.
inline bool is_elected() {
  u32 is_chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(is_chosen));
  return is_chosen != 0;
}

template <class Weights>
class WarpProducts {
 public:
  /// A packed weight never changes, so the rings fill while the kernel before still runs.
  /// `first_row(n)` is that of the tile which comes after n rows of other tiles.
  template <class FirstRow>
  WarpProducts(const StagedArguments& args, FirstRow first_row)
      : args_(args), own_(agreed(u32(warp()))) {
    extern __shared__ u8 unaligned[];
    __shared__ PhaseBarrier barriers[kMatvecWarps][kMostSlots];
    rings_ = unaligned + (-shared_address(unaligned) & 1023);
    landed_ = barriers[own_];
    if (own_ >= tiles() * args.slices) return;
    row_ = first_row(tile(own_ / args.slices) * kWarpRows);
    first_ = slice_start<Weights>(args, own_ % args.slices);
    end_ = slice_start<Weights>(args, own_ % args.slices + 1);
    if (lane() < args.weight_slots) landed_[lane()].begin(1);
    __syncwarp();
    fill(0, args.early_slots);
  }

  /// Those of this block. Neighbours go to different blocks, so that all have about as many.
  int tiles() const {
    return ceil_div<u32>(ceil_div<u32>(args_.rows, kWarpRows) - blockIdx.x, gridDim.x);
  }
  static int tile(int index) { return index * gridDim.x + blockIdx.x; }

  /// Each block puts x in order for itself, which costs less than a launch that would do it once.
  /// The rest of the ring is asked for right behind x, for the reason in matvec_head_start.cuh.
  template <class X>
  void arrange(const X* x) const {
    constexpr int kThreads = 32 * kMatvecWarps;
    for (int token = 0; token < args_.tokens; ++token, x += args_.depth) {
      Runs* runs = arranged(token);
      for (int base = 0; base < steps(); base += 2 * kThreads) {
        const int step = base + threadIdx.x;
        const auto first = Weights::values_of(x, args_.depth, step);
        const auto second = Weights::values_of(x, args_.depth, step + kThreads);
        if (token == 0 && base == 0) fill(args_.early_slots, args_.weight_slots);
        if (step < steps()) runs[step] = Weights::runs_of(first);
        if (step + kThreads < steps()) runs[step + kThreads] = Weights::runs_of(second);
      }
    }
    __syncthreads();
  }

  void multiply() const {
    // Columns beyond the last token repeat it.
    if (first_ < end_) multiply_slice(arranged(min(lane() % 8, args_.tokens - 1)));
    __syncthreads();
  }

  /// Afterwards, the sum for a row of the block's tile `index`.
  float total(int index, int row, int token) const {
    float sum = 0;
#pragma unroll 8
    for (int slice = 0; slice < args_.slices; ++slice) {
      sum += *typed<float>(ring(index * args_.slices + slice), token * kWarpRows + row);
    }
    return sum;
  }

 private:
  static constexpr int kSteps = Weights::kPanels * kPanelDepth / 16;

  u8* ring(int of_warp) const { return rings_ + of_warp * args_.weight_slots * Weights::kBytes; }

  int steps() const { return ceil_div<u32>(args_.depth, 16 * kSteps) * kSteps; }
  /// One more run makes tokens begin in different banks.
  Runs* arranged(int token) const {
    return typed<Runs>(ring(tiles() * args_.slices), token * (steps() + 1));
  }

  void fetch(int slot, int stage) const {
    if (stage >= end_ || !is_elected()) return;
    landed_[slot].arrive_expecting(Weights::kBytes);
    Weights::fetch(ring(own_) + slot * Weights::kBytes, args_.planes, landed_[slot], row_, stage);
  }

  void fill(int first_slot, int end_slot) const {
    for (int slot = first_slot; slot < end_slot; ++slot) fetch(slot, first_ + slot);
  }

  void multiply_slice(const Runs* x) const {
    const auto* runs = typed<Vector<u32, 4>>(x, lane() / 8);
    float sums[4] = {};
    Weights reader;
    for (int stage = first_, slot = 0, lap = 0; stage < end_; ++stage) {
      landed_[slot].await(lap);
#pragma unroll
      for (int panel = 0; panel < Weights::kPanels; ++panel) {
        Fragments fragments;
        reader.read(ring(own_) + slot * Weights::kBytes, 0, stage, panel, fragments);
#pragma unroll
        for (int step = 0; step < 4; step += 2) {
          const Vector<u32, 4> b =
              load_matrices<false>(runs + 2 * (stage * kSteps + 4 * panel + step));
          mma<typename Weights::Half>(sums, fragments[step].items, b[0], b[1]);
          mma<typename Weights::Half>(sums, fragments[step + 1].items, b[2], b[3]);
        }
      }
      __syncwarp();
      fetch(slot, stage + args_.weight_slots);
      if (++slot == args_.weight_slots) slot = 0, ++lap;
    }
    // The ring is free by now.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      *typed<float>(ring(own_), (2 * (lane() % 4) + i % 2) * kWarpRows + lane() / 4 + i / 2 * 8) =
          sums[i];
    }
  }

  const StagedArguments& args_;
  int own_;  ///< This warp.
  u8* rings_;
  PhaseBarrier* landed_;
  int row_ = 0;
  int first_ = 0, end_ = 0;  ///< Its stages.
};

template <class Weights, class X, class Out>
void matvec_mma(const StagedArguments& args) {
  const WarpProducts<Weights> products(args, [](int before) { return before; });
  await_inputs();
  products.arrange(typed<X>(args.x));
  products.multiply();

  const int index = threadIdx.x / kWarpRows % kMatvecWarps;
  const int own = threadIdx.x % kWarpRows;
  const int row = products.tile(index) * kWarpRows + own;
  if (row >= args.rows) return;
  for (int token = threadIdx.x / (kWarpRows * kMatvecWarps); token < args.tokens;
       token += 32 / kWarpRows) {
    *typed<Out>(args.out, token * args.rows + row) =
        result_of<Weights, Out>(products.total(index, own, token), bias_of(args, row));
  }
}

/// For one token. A tile's rows make 8 pairs: neighbours, or one from each of its halves.
template <class Weights, class T, class Rope>
void matvec_mma_chain(const StagedChainArguments& args) {
  Rope rope(args.rope);
  const WarpProducts<Weights> products(args.product,
                                       [&](int before) { return rope.row(before, 0); });
  const bool has_row = threadIdx.x / kWarpRows < products.tiles();
  const int index = has_row ? threadIdx.x / kWarpRows : 0;
  const int pair = threadIdx.x % kWarpRows / 2;
  const int first = products.tile(index) * kWarpRows + 2 * pair;
  const int r = lane() % 2;
  const int row = rope.row(first, r);

  await_inputs();
  rope.begin();
  products.arrange(typed<T>(args.product.x));
  rope.begin_rows(first);
  products.multiply();
  if (!__any_sync(~0U, has_row)) return;
  const float sum = products.total(index, Rope::kInterleaved ? 2 * pair + r : pair + 8 * r, 0);
  rope.finish(row, result_of<Weights, T>(sum, bias_of(args.product, row)), has_row);
}

}  // namespace stoker::cuda
