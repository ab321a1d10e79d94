// Attention's gradients for every dtype. The threads form a square. A thread has 4 owned lines:
// against 4 of those that are met, and in a run of each of kBlocks blocks of their gradients. All
// products pass through shared memory, in slabs as deep as the square is wide.
#include "backends/cuda/kernels/attention_lines.cuh"

namespace stoker::cuda {

template <class Q, class KV, bool kOwnsKeys, bool kAligned, int kSide, int kBlocks>
class PlainGradients {
 public:
  using Lines = OwnedLines<Q, KV, kOwnsKeys, kAligned>;
  using W = Wide<Q>;
  using Run = Vector<W, 4>;
  static constexpr int kTile = 4 * kSide;

  struct Memory {
    /// Two operands as [depth][line], or blocks of one as [line][column].
    Run slabs[2][kSide][kSide + 1];
    Run weights[kTile][kSide + 1];  ///< As [met][owned].
  };

  /// `lines` has read its lengths.
  PlainGradients(const Lines& lines, int first_column, Memory& memory)
      : lines_(lines), first_column_(first_column), memory_(memory) {}

  void run() {
#pragma unroll
    for (int i = 0; i < 4; ++i) windows_[i] = lines_.met_between(owned(i), owned(i));
    const Keys met = lines_.met_between(lines_.first, lines_.first + kTile - 1);
    if constexpr (!kOwnsKeys) find_statistics(met);
    for (int base = met.begin; base < met.end; base += kTile) {
      if constexpr (kOwnsKeys) read_statistics(base);
      multiply_lines(false, base, scores_);
      multiply_lines(true, base, gradients_);
      differentiate(base);
      add_lines<false>(base, gradients_);
      if constexpr (kOwnsKeys) add_lines<true>(base, scores_);
    }
#pragma unroll
    for (int e = 0; e < (1 + kOwnsKeys) * kBlocks * 4; ++e) {
      const bool values = e >= kBlocks * 4;
      const int block = e / 4 % kBlocks;
      lines_.template gradient<4>(values, owned(e % 4))
          .write(column(block), lines_.finished(values, sums_[values][block][e % 4]));
    }
  }

 private:
  static int own_lines() { return threadIdx.x / kSide; }
  static int own_run() { return threadIdx.x % kSide; }
  int owned(int i) const { return lines_.first + 4 * own_lines() + i; }
  int column(int block) const { return first_column_ + block * kTile + 4 * own_run(); }

  static void add_scaled(Run& sum, W factor, const Run& run) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] = fma(factor, run[i], sum[i]);
  }

  void multiply_lines(bool values, int first_met, Run (&products)[4]) {
    const int line = threadIdx.x / (kSide / 4);
    const int run = threadIdx.x % (kSide / 4) * 4;
    const auto owned_line = lines_.template line<kOwnsKeys, 4>(values, lines_.first + line);
    const auto met_line = lines_.template line<!kOwnsKeys, 4>(values, first_met + line);
    const int depth = values ? lines_.args.value_depth : lines_.args.depth;
#pragma unroll
    for (Run& product : products) product = {};
    Run next_owned = widen(owned_line.read(run));
    Run next_met = widen(met_line.read(run));
    for (int base = 0; base < depth; base += kSide) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        memory_.slabs[0][run + i][line / 4][line % 4] = next_owned[i];
        memory_.slabs[1][run + i][line / 4][line % 4] = next_met[i];
      }
      __syncthreads();
      next_owned = widen(owned_line.read(base + kSide + run));
      next_met = widen(met_line.read(base + kSide + run));
#pragma unroll 4
      for (int d = 0; d < kSide; ++d) {
        const Run a = memory_.slabs[0][d][own_lines()];
        const Run b = memory_.slabs[1][d][own_run()];
#pragma unroll
        for (int j = 0; j < 4; ++j) add_scaled(products[j], b[j], a);
      }
    }
  }

  Score<W> score_at(int first_met, int j, int i) const {
    const int met = first_met + 4 * own_run() + j;
    if (!windows_[i].holds(met)) return {};
    if (lines_.is_biased()) return Lines::biased_score(lines_, scores_[j][i], owned(i), met);
    return {lines_.scaled(scores_[j][i])};
  }

  void read_statistics(int first_row) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int row = min(first_row + 4 * own_run() + j, lines_.rows - 1);
      origins_[j] = *lines_.statistic(kOrigins, row);
      shares_[j] = *lines_.statistic(kShares, row);
      means_[j] = *lines_.statistic(kMeans, row);
    }
  }

  /// A y in halves has been rounded, and an lse in f32 is too coarse for f64.
  bool take_saved(RowStatistics<W> (&parts)[4]) const {
    if (!kSame<Q, f32> || !lines_.args.lse.data) return false;
    bool coarse = false;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      parts[i] = lines_.saved_statistics(owned(i), own_run() == 0);
#pragma unroll 1
      for (int column = 4 * own_run(); column < lines_.args.value_depth; column += kTile) {
        parts[i].weighted += lines_.template saved_product<4>(owned(i), column);
      }
      coarse = coarse || abs(parts[i].origin()) > kLargestLse;
    }
    return !__syncthreads_or(coarse);
  }

  void find_statistics(const Keys& keys) {
    RowStatistics<W> parts[4];
    if (!take_saved(parts)) {
#pragma unroll
      for (RowStatistics<W>& part : parts) part = {};
      for (int base = keys.begin; base < keys.end; base += kTile) {
        multiply_lines(false, base, scores_);
        multiply_lines(true, base, gradients_);
#pragma unroll
        for (int e = 0; e < 16; ++e) {
          const W score = score_at(base, e / 4, e % 4).value;
          if (score != -infinity()) parts[e % 4].absorb({score, 1, gradients_[e / 4][e % 4]});
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const RowStatistics<W> whole = merged<kSide>(parts[i]);
      origins_[i] = whole.origin();
      shares_[i] = whole.share();
      means_[i] = whole.mean();
      if (own_run() == 0 && first_column_ == 0) lines_.write_statistics(owned(i), whole);
    }
  }

  /// From the two products to the weights, and the gradients of the scores. A hidden pair weighs
  /// -0, which adds nothing and can be told from a weight that underflowed.
  void differentiate(int first_met) {
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      const int j = e / 4;
      const int i = e % 4;
      const int row = kOwnsKeys ? j : i;
      const auto [score, slope] = score_at(first_met, j, i);
      const W weight = exp_of(score - origins_[row]) * shares_[row];
      const W gradient = weight * (gradients_[j][i] - means_[row]) * slope;
      scores_[j][i] = score == -infinity() ? W(-0.0) : weight;
      gradients_[j][i] = score == -infinity() ? W(-0.0) : gradient;
    }
  }

  static bool is_hidden(W weight) {
    using Bits = Choose<kSame<W, f64>, u64, u32>;
    return bit_cast<Bits>(weight) == Bits{1} << (8 * sizeof(W) - 1);
  }

  template <bool kCareful>
  void add_slab(Run (&sums)[kBlocks][4], int base) const {
#pragma unroll(kCareful ? 1 : 4)
    for (int line = 0; line < kSide; ++line) {
      const Run factors = memory_.weights[base + line][own_lines()];
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const Run run = memory_.slabs[block][line][own_run()];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (!(kCareful && is_hidden(factors[i]))) add_scaled(sums[block][i], factors[i], run);
        }
      }
    }
  }

  /// Adds `factors` times the lines that are met to dq or dk, or with `kValues` to dv.
  template <bool kValues>
  void add_lines(int first_met, const Run (&factors)[4]) {
    __syncthreads();
#pragma unroll
    for (int j = 0; j < 4; ++j) memory_.weights[4 * own_run() + j][own_lines()] = factors[j];
#pragma unroll 1
    for (int base = 0; base < kTile; base += kSide) {
      const auto line =
          lines_.template line<!kOwnsKeys, 4>(kValues, first_met + base + own_lines());
      W spoilt = 0;
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const Run run = widen(line.read(column(block)));
        memory_.slabs[block][own_lines()][own_run()] = run;
#pragma unroll
        for (int i = 0; i < 4; ++i) spoilt = fma(run[i], W(0), spoilt);
      }
      if (__syncthreads_or(spoilt != 0)) {
        add_slab<true>(sums_[kValues], base);
      } else {
        add_slab<false>(sums_[kValues], base);
      }
      __syncthreads();
    }
  }

  const Lines& lines_;
  int first_column_;
  Memory& memory_;
  Keys windows_[4];
  // For each line that the thread meets, of the four that it owns.
  Run scores_[4];
  Run gradients_[4];
  Run sums_[1 + kOwnsKeys][kBlocks][4] = {};  ///< Of dq or dk, and of dv.
  // Of the thread's four rows, be they owned or met.
  Run origins_;
  Run shares_;
  Run means_;
};

template <class Q, class KV, bool kOwnsKeys, bool kAligned, int kSide, int kBlocks>
void attention_backward(const AttentionBackwardArguments& args) {
  using Gradients = PlainGradients<Q, KV, kOwnsKeys, kAligned, kSide, kBlocks>;
  __shared__ typename Gradients::Memory memory;
  await_inputs();
  if (args.spoilt) {
    bool spoilt = false;
    for (u32 i = threadIdx.x; i < args.spoilt_count; i += kSide * kSide)
      spoilt |= args.spoilt[i] != 0;
    if (!__syncthreads_or(spoilt)) return;
  }
  const u32 blocks = args.forward.order.owners * args.forward.order.tiles * args.parts;
  for (u32 block = blockIdx.x; block < blocks; block += gridDim.x) {
    typename Gradients::Lines lines(args, Gradients::kTile, block);
    lines.read_lengths();
    Gradients(lines, block % args.parts * kBlocks * Gradients::kTile, memory).run();
  }
}

}  // namespace stoker::cuda
