// x times a packed weight on Hopper's tensor cores, for many tokens.
//
// Only a product's left operand can come from registers, where weights are decoded. So the kernel
// computes the transposed result: each warpgroup takes 64 rows of the weight, against all of a
// tile's tokens. Two further warps keep the copy engine filling rings of weights and of x.
#include "backends/cuda/kernels/staged_weights.cuh"
#include "backends/cuda/kernels/warpgroup.cuh"

namespace stoker::cuda {

struct RingBarriers {
  PhaseBarrier filled[kMostSlots];
  PhaseBarrier emptied[kMostSlots];
};

/// A thread's place in a ring of slots that one thread fills and all multiplying warps empty.
/// Unlike a `Ring`'s, its length is chosen at launch.
template <int kSlotBytes>
class RingPlace {
 public:
  RingPlace(RingBarriers& barriers, u8* slots, int count)
      : barriers_(barriers), slots_(slots), count_(count) {}

  /// `start(slot, landed)` starts the copies.
  template <class Start>
  void fill(Start start) {
    barriers_.emptied[next_].await(lap_ - 1);
    barriers_.filled[next_].arrive_expecting(kSlotBytes);
    start(slots_ + next_ * kSlotBytes, barriers_.filled[next_]);
    advance();
  }

  const u8* await_next() const {
    barriers_.filled[next_].await(lap_);
    return slots_ + next_ * kSlotBytes;
  }
  void advance() {
    last_ = next_;
    if (++next_ == count_) next_ = 0, ++lap_;
  }
  void release_last() {
    if (lane() == 0) barriers_.emptied[last_].arrive();
  }

 private:
  RingBarriers& barriers_;
  u8* slots_;
  int count_;
  int last_ = 0, next_ = 0, lap_ = 0;
};

/// The compiler would branch around each store and its arithmetic.
template <class T>
void store_if(bool live, void* address, T value) {
#define STOKER_STORE(width, ...)                                           \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global." width \
               " [%1], %2; }" ::"r"(u32{live}),                            \
               "l"(address), __VA_ARGS__                                   \
               : "memory")
  if constexpr (sizeof(T) == 2) STOKER_STORE("b16", "h"(bit_cast<u16>(value)));
  if constexpr (sizeof(T) == 4) STOKER_STORE("b32", "r"(bit_cast<u32>(value)));
  if constexpr (sizeof(T) == 8) STOKER_STORE("b64", "l"(bit_cast<u64>(value)));
#undef STOKER_STORE
}

/// A warp's 8 x 8 matrix of halves, laid out as in mma.cuh.
inline u32 transposed(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

template <class Weights, class Out, int kTokens, Slicing kSlicing>
class WarpgroupGemm {
  static constexpr int kRows = Weights::kRows;
  static constexpr int kMultipliers = 2 * kRows;  ///< Threads.
  static constexpr bool kIsSplit = kSlicing == Slicing::across_blocks;
  static constexpr int kPanelBytes = kTokens * 128;
  using Half = typename Weights::Half;
  using Sums = float[kTokens / 2];

 public:
  WarpgroupGemm(const StagedArguments& args, RingBarriers (&barriers)[2], u8* shared)
      : args_(args),
        weights_(barriers[0], shared, args.weight_slots),
        panels_(barriers[1], shared + args.weight_slots * Weights::kBytes, args.x_slots),
        first_(kIsSplit ? slice_start(blockIdx.y) : 0),
        end_(slice_start(kIsSplit ? blockIdx.y + 1 : args.slices)) {}

  void run() {
    if (agreed(u32(warp())) >= kMultipliers / 32) {
      if constexpr (kTokens >= 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
      if (threadIdx.x == kMultipliers) fetch_weights();
      if (threadIdx.x == kMultipliers + 32) fetch_x();
    } else {
      if constexpr (kTokens >= 128) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRows == 128 ? 232 : 160));
      }
      await_inputs();
      for_each_tile([&](int row, int token) { multiply_tile(row, token); });
    }
  }

 private:
  int slice_start(u32 slice) const { return cuda::slice_start<Weights>(args_, slice); }

  /// Blocks that run together share their weights.
  template <class Body>
  void for_each_tile(Body body) const {
    const u32 across = ceil_div<u32>(args_.tokens, kTokens);
    for (u32 tile = blockIdx.x; tile < ceil_div<u32>(args_.rows, kRows) * across;
         tile += gridDim.x) {
      body(tile / across * kRows, tile % across * kTokens);
      if constexpr (kIsSplit) break;  // The grid has a block for each.
    }
  }

  /// A packed weight never changes, so its ring fills while the kernel before still runs.
  void fetch_weights() {
    for_each_tile([&](int row, int /*token*/) {
      for (int stage = first_; stage < end_; ++stage) {
        weights_.fill([&](u8* slot, PhaseBarrier& landed) {
          Weights::fetch(slot, args_.planes, landed, row, stage);
        });
      }
    });
  }

  void fetch_x() {
    prefetch_map(args_.panels);
    await_inputs();
    for_each_tile([&](int /*row*/, int token) {
      for (int panel = first_ * Weights::kPanels; panel < end_ * Weights::kPanels; ++panel) {
        panels_.fill([&](u8* slot, PhaseBarrier& landed) {
          load_box(slot, args_.panels, landed, panel * kPanelDepth, token);
        });
      }
    });
  }

  static void synchronize_multipliers() {
    asm volatile("bar.sync 1, %0;" ::"n"(kMultipliers) : "memory");
  }

  void multiply_slice(int first, int end, Sums& sums) {
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) sums[i] = 0;
    Weights reader;
    Fragments fragments[2];  // One is decoded while the other is multiplied.
    int stage = first;
    do {  // A way around the loop would make the compiler serialise the products.
      const u8* slot = weights_.await_next();
      weights_.advance();
#pragma unroll
      for (int panel = 0; panel < Weights::kPanels; ++panel) {
        reader.read(slot, 16 * warp(), stage, panel, fragments[panel % 2]);
#pragma unroll
        for (Vector<u32, 4>& fragment : fragments[panel % 2]) {
          for (u32& pair : fragment.items) asm volatile("" : "+r"(pair)::"memory");
        }
        const u64 x = panel_descriptor(shared_address(panels_.await_next()), 16);
        pin(sums);
        open_products();
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          start_product<Half, true, false>(sums, fragments[panel % 2][step],
                                           advanced(x, 32 * step));
        }
        close_products();
        if (panel + 1 == Weights::kPanels) weights_.release_last();
        await_products<1>(sums);
        if (panel > 0 || stage > first) panels_.release_last();
        panels_.advance();
      }
    } while (++stage < end);
    await_products<0>(sums);
    panels_.release_last();
  }

  void multiply_tile(int row, int token) {
    Sums sums;
    if constexpr (kSlicing == Slicing::in_turn) {
      Sums totals = {};
      for (int slice = 0; slice < args_.slices; ++slice) {
        multiply_slice(slice_start(slice), slice_start(slice + 1), sums);
#pragma unroll
        for (int i = 0; i < kTokens / 2; ++i) totals[i] += sums[i];
      }
      write(totals, row, token);
    } else {
      multiply_slice(first_, end_, sums);
      if (!kIsSplit || merge(sums)) write(sums, row, token);
    }
  }

  /// A thread's sums come in chunks of four: of two rows, for two of eight tokens.
  static constexpr int kChunks = kTokens / 8;

  /// Whether this block is the last of its tile, and now has the sums of all.
  bool merge(Sums& sums) const {
    __shared__ bool is_last;
    float4* parts =
        typed<float4>(args_.partial_sums,
                      Index{blockIdx.x} * args_.slices * kChunks * kMultipliers + threadIdx.x);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int i = 4 * chunk;
      __stcg(parts + (blockIdx.y * kChunks + chunk) * kMultipliers,
             {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
    }
    synchronize_multipliers();
    if (threadIdx.x == 0) {
      u32 before;  // The count wraps back to 0.
      asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                   : "=r"(before)
                   : "l"(args_.finished + blockIdx.x), "r"(args_.slices - 1)
                   : "memory");
      is_last = before + 1 == args_.slices;
    }
    synchronize_multipliers();
    if (!is_last) return false;
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) sums[i] = 0;
    constexpr int kTogether = ceil_div(16, kChunks);
#pragma unroll kTogether
    for (int slice = 0; slice < args_.slices; ++slice) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const auto part =
            bit_cast<Vector<float, 4>>(__ldcg(parts + (slice * kChunks + chunk) * kMultipliers));
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[4 * chunk + i] += part[i];
      }
    }
    return true;
  }

  void write(const Sums& sums, int tile_row, int tile_token) const {
    const int first_row = tile_row + 16 * warp();
    const float biases[2]{bias_of(args_, first_row + lane() / 4),
                          bias_of(args_, first_row + lane() / 4 + 8)};
    const auto result = [&](int i) { return result_of<Weights, Out>(sums[i], biases[i / 2 % 2]); };
    // From a thread's own first place in the result.
    const auto writer = [&](int row, int token) {
      Out* out = typed<Out>(args_.out, Index{token} * args_.rows + row);
      return [=, this](int down, int across, auto values) {
        store_if(down < args_.rows - row && across < args_.tokens - token,
                 out + across * args_.rows + down, values);
      };
    };

    if constexpr (sizeof(Out) == 2) {
      // As they lie, a warp's halves would fill only half of each sector that it writes.
      if (args_.out_in_runs) {
        const bool is_odd = lane() % 2 == 1;
        const auto put =
            writer(first_row + 8 * is_odd + lane() / 2 % 2 * 4, tile_token + lane() / 4);
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          const auto pair = [&](int i) {
            return transposed(bit_cast<u32>(Vector<Out, 2>{result(i), result(i + 1)}));
          };
          const u32 upper = pair(4 * chunk);
          const u32 lower = pair(4 * chunk + 2);
          const u32 swapped = shuffle_xor(is_odd ? upper : lower, 1);
          put(0, 8 * chunk, Vector<u32, 2>{is_odd ? swapped : upper, is_odd ? lower : swapped});
        }
        return;
      }
    }
    const auto put = writer(first_row + lane() / 4, tile_token + 2 * (lane() % 4));
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) put(i / 2 % 2 * 8, i / 4 * 8 + i % 2, result(i));
  }

  const StagedArguments& args_;
  RingPlace<Weights::kBytes> weights_;
  RingPlace<kPanelBytes> panels_;
  int first_, end_;  ///< This block's stages.
};

template <class Weights, class Out, int kTokens, int kSlicing>
void gemm_wgmma(const StagedArguments& args) {
  extern __shared__ u8 unaligned[];
  __shared__ RingBarriers barriers[2];
  if (threadIdx.x < 2 * kMostSlots) {
    RingBarriers& ring = barriers[threadIdx.x / kMostSlots];
    ring.filled[threadIdx.x % kMostSlots].begin(1);
    ring.emptied[threadIdx.x % kMostSlots].begin(Weights::kRows / 16);
  }
  __syncthreads();
  u8* shared = unaligned + (-shared_address(unaligned) & 1023);
  WarpgroupGemm<Weights, Out, kTokens, Slicing(kSlicing)>(args, barriers, shared).run();
}

template <class Half, class X>
void arrange(const ArrangeArguments& args) {
  const int steps = ceil_div(args.depth, kQuantStageDepth) * (kQuantStageDepth / 16);
  await_inputs();
  for (Index i = grid_thread(); i < Index{args.tokens} * steps; i += grid_threads()) {
    // The order is the same for every format.
    using Order = StagedGroups<0, Half, 64, true>;
    *typed<Runs>(args.out, i) = Order::runs_of(
        Order::values_of(typed<X>(args.x, i / steps * args.depth), args.depth, i % steps));
  }
}

}  // namespace stoker::cuda
