// Attention's gradients in halves, on the tensor cores. Each of eight warps owns 16 lines, whose
// gradients stay in registers, while the lines that they meet pass through two stages.
//
// The products take no care of what is hidden and not finite, of a dS that overflows f16, or of a
// huge log-sum-exp. Each of those leaves a sum that is not finite, and the block then starts again
// on the plain cores.
#include "backends/cuda/kernels/attention_backward.cu"
#include "backends/cuda/kernels/attention_operands.cuh"
#include "backends/cuda/kernels/attention_softmax.cuh"

namespace stoker::cuda {

/// Rows are padded with zeros to kWidth.
template <class Half, int kWidth, bool kOwnsKeys, bool kBiased>
class MatrixGradients {
 public:
  MatrixGradients(const AttentionBackwardArguments& args, char* shared)
      : lines_(args, kOwned), owned_(shared + -shared_address(shared) % 1024) {}

  void run() {
    await_inputs();
    lines_.read_lengths();
    find_windows();
    fetch<kOwnsKeys, kOwned>(owned_, lines_.first);
    fetch_stage(0, begin_);
    if constexpr (!kOwnsKeys) find_statistics();
    sweep([&](const char* stage, int base) { add_gradients<false>(stage, base); });
    add_what_rounding_lost();
    float spoilt = 0;
#pragma unroll
    for (int e = 0; e < (1 + kOwnsKeys) * kWidth / 2; ++e) {
      spoilt = fmaf(sums_[e / (kWidth / 2)][e % (kWidth / 2)], 0, spoilt);
    }
    if (__syncthreads_or(spoilt != 0)) {
      start_again(lines_.backward, owned_);
    } else {
      write_gradients();
    }
  }

 private:
  static constexpr GradientTiles kTiles{kWidth};
  static constexpr int kOwned = GradientTiles::kOwned;
  static constexpr int kMet = kTiles.met();
  static constexpr int kPairs = kMet / 2;
  using Plain = PlainGradients<Half, Half, kOwnsKeys, true, 16, kWidth / 64>;

  int owned(int half) const { return lines_.first + 16 * warp() + 8 * half + lane() / 4; }
  char* stage_at(int turn) const {
    return owned_ + 2 * kTiles.owned_bytes() + turn * kTiles.stage_bytes();
  }

  void find_windows() {
    const int first = lines_.first;
    const int last = first + kOwned - 1;
    const Keys all = lines_.met_between(first, last);
    begin_ = int(all.begin) / kMet * kMet;
    end_ = all.begin < all.end ? all.end : 0;
    // A line that is not live meets nothing.
    const Keys by_last = lines_.met_between(last, last);
    inner_begin_ = by_last.begin;
    inner_end_ = min(lines_.met_between(first, first).end, by_last.end);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Keys own = lines_.met_between(owned(half), owned(half));
      window_begins_[half] = own.begin;
      window_ends_[half] = own.end;
    }
  }

  /// Starts copying a tile of q or k, and after it one of g or v. Eight threads take a line.
  template <bool kKeys, int kLines>
  void fetch(char* tiles, int first) const {
    const int line = threadIdx.x / 8;
    const int run = threadIdx.x % 8;
#pragma unroll
    for (int n = 0; n < 2 * kLines / 32; ++n) {
      const auto source = lines_.template line<kKeys, 8>(n % 2 == 1, first + line + n / 2 * 32);
      char* target = tiles + n % 2 * kLines * kWidth * 2 + offset_in_panels<kLines>(line, run);
#pragma unroll
      for (int d = 0; d < kWidth; d += 64) {
        copy_async(target + offset_in_panels<kLines>(n / 2 * 32, d / 8), source.data + 8 * run + d,
                   8 * run + d < int(source.width));
      }
    }
  }

  /// After rows come their means, and then their log-sums.
  void fetch_stage(int turn, int base) const {
    if (base >= end_) return;
    fetch<!kOwnsKeys, kMet>(stage_at(turn), base);
    if (kOwnsKeys && threadIdx.x < kMet / 2) {
      const Plane plane = threadIdx.x < kMet / 4 ? kMeans : kLogSums;
      copy_async(stage_at(turn) + 2 * kTiles.met_bytes() + 16 * threadIdx.x,
                 lines_.statistic(plane, base + threadIdx.x % (kMet / 4) * 4), true);
    }
  }

  static void add(float* c, const Vector<u32, 4>& a, const Vector<u32, 4>& b) {
    mma<Half>(*reinterpret_cast<float(*)[4]>(c), a.items, b[0], b[1]);
    mma<Half>(*reinterpret_cast<float(*)[4]>(c + 4), a.items, b[2], b[3]);
  }

  /// c = the warp's owned lines times the transpose of `met`.
  static void multiply_lines(float (&c)[kMet / 2], const char* owned, const char* met) {
#pragma unroll
    for (float& sum : c) sum = 0;
#pragma unroll
    for (int run = 0; run < kWidth / 8; run += 2) {
      const Vector<u32, 4> a = load_matrices<false>(
          owned + offset_in_panels<kOwned>(16 * warp() + lane() % 16, run % 8 + lane() / 16) +
          offset_in_panels<kOwned>(0, run / 8 * 8));
      const char* b =
          met + offset_in_panels<kMet>(lane() / 16 * 8 + lane() % 8, run % 8 + lane() / 8 % 2);
#pragma unroll
      for (int line = 0; line < kMet; line += 16) {
        add(c + line / 2, a, load_matrices<false>(b + offset_in_panels<kMet>(line, run / 8 * 8)));
      }
    }
  }

  /// c += a times `met`.
  static void add_lines(float (&c)[kWidth / 2], const Vector<u32, 4> (&a)[kMet / 16],
                        const char* met) {
#pragma unroll
    for (int run = 0; run < kWidth / 8; run += 2) {
      const char* b = met + offset_in_panels<kMet>(lane() % 16, run % 8 + lane() / 16);
#pragma unroll
      for (int line = 0; line < kMet; line += 16) {
        add(c + 4 * run, a[line / 16],
            load_matrices<true>(b + offset_in_panels<kMet>(line, run / 8 * 8)));
      }
    }
  }

  /// Calls `body` on each stage, once the scores and dP are there. The first stage must be on its
  /// way already.
  template <class Body>
  void sweep(Body body) {
    for (int base = begin_, turn = 0; base < end_; base += kMet, turn ^= 1) {
      const char* stage = stage_at(turn);
      await_copies();
      fetch_stage(turn ^ 1, base + kMet);
      multiply_lines(scores_, owned_, stage);
      multiply_lines(gradients_, owned_ + kTiles.owned_bytes(), stage + kTiles.met_bytes());
      if (!kBiased && (base < inner_begin_ || base + kMet > inner_end_)) hide_outside_windows(base);
      body(stage, base);
    }
    await_copies();
  }

  void hide_outside_windows(int base) {
    const int first = base + column_of(0);
#pragma unroll
    for (int e = 0; e < kPairs; ++e) {
      const bool seen = column_offset(e) >= window_begins_[half_of(e)] - first &&
                        column_offset(e) < window_ends_[half_of(e)] - first;
      scores_[e] = seen ? scores_[e] : -infinity();
    }
  }

  /// Still to be multiplied by `gain`.
  Score<float> score(int e, int base) const {
    if constexpr (kBiased) {
      const int met = base + column_of(e);
      if (met < window_begins_[half_of(e)] || met >= window_ends_[half_of(e)]) return {};
      return Plain::Lines::biased_score(lines_, scores_[e], owned(half_of(e)), met);
    } else {
      return {scores_[e]};
    }
  }
  float gain() const { return kBiased ? 1 : float(lines_.args.scale); }

  void find_statistics() {
    RowStatistics<float> parts[2];
    // y has been rounded.
    if (lines_.args.lse.data && lines_.first >= lines_.sharp_rows()) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        parts[half] = lines_.saved_statistics(owned(half), lane() % 4 == 0);
#pragma unroll
        for (int d = 0; d < kWidth; d += 32) {
          parts[half].weighted += lines_.template saved_product<8>(owned(half), d + lane() % 4 * 8);
        }
      }
    } else {
      sweep([&](const char*, int base) { absorb_scores(parts, base); });
      fetch_stage(0, begin_);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowStatistics<float> whole = merged<4>(parts[half]);
      log_sums_[half] = whole.log_sum();
      means_[half] = whole.mean();
      if (lane() % 4 == 0) lines_.write_statistics(owned(half), whole);
    }
  }

  void absorb_scores(RowStatistics<float> (&parts)[2], int base) {
    RowStatistics<float> fresh[2];
    float weights[kPairs];
#pragma unroll
    for (int e = 0; e < kPairs; ++e) {
      weights[e] = __fmul_rn(score(e, base).value, gain());
      fresh[half_of(e)].largest = fmaxf(fresh[half_of(e)].largest, weights[e]);
    }
#pragma unroll
    for (int e = 0; e < kPairs; ++e) weights[e] = exp_of(weights[e] - fresh[half_of(e)].origin());
#pragma unroll
    for (int e = 0; e < kPairs; ++e) {
      fresh[half_of(e)].total += weights[e];
      fresh[half_of(e)].weighted += weights[e] * gradients_[e];
    }
    parts[0].absorb(fresh[0]);
    parts[1].absorb(fresh[1]);
  }

  /// Of the rows of elements e and e + 1.
  Vector<float, 2> statistics(Plane plane, const char* stage, int e) const {
    if constexpr (kOwnsKeys) {
      return load<2>(typed<float>(stage + 2 * kTiles.met_bytes(),
                                  (plane == kMeans ? 0 : kMet) + column_of(e)));
    } else {
      const float own = plane == kMeans ? means_[half_of(e)] : log_sums_[half_of(e)];
      return {own, own};
    }
  }

  /// In halves, or with `kRest` what those leave out.
  template <bool kRest>
  void add_gradients(const char* stage, int base) {
    Vector<u32, 4> p[kMet / 16];
    Vector<u32, 4> ds[kMet / 16];
    float weights[kPairs];
#pragma unroll
    for (int e = 0; e < kPairs; e += 2) {
      const Vector<float, 2> log_sums = statistics(kLogSums, stage, e);
      float pair[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const auto [value, slope] = score(e + i, base);
        pair[i] = power_of_two(fmaf(value, gain() * kBitsPerNat, -log_sums[i]));
        weights[e + i] = pair[i] * slope;
      }
      p[e / 8][e % 8 / 2] = terms_of<Half>(pair[0], pair[1])[kRest];
    }
    if constexpr (kOwnsKeys) add_lines(sums_[1], p, stage + kTiles.met_bytes());
#pragma unroll
    for (int e = 0; e < kPairs; e += 2) {
      const Vector<float, 2> means = statistics(kMeans, stage, e);
      ds[e / 8][e % 8 / 2] = terms_of<Half>(weights[e] * (gradients_[e] - means[0]),
                                            weights[e + 1] * (gradients_[e + 1] - means[1]))[kRest];
    }
    add_lines(sums_[0], ds, stage);
  }

  void add_what_rounding_lost() {
    const int sharp = lines_.sharp_rows();
    end_ = kOwnsKeys ? min(end_, sharp) : lines_.first < sharp ? end_ : 0;
    fetch_stage(0, begin_);
    sweep([&](const char* stage, int base) { add_gradients<true>(stage, base); });
  }

  void write_gradients() const {
#pragma unroll
    for (int n = 0; n < 2 * (1 + kOwnsKeys); ++n) {
      const bool values = n >= 2;
      const auto target = lines_.template gradient<2>(values, owned(n % 2));
#pragma unroll
      for (int e = n % 2 * 2; e < kWidth / 2; e += 4) {
        const Vector<float, 2> pair{sums_[values][e], sums_[values][e + 1]};
        target.write(column_of(e), lines_.finished(values, pair));
      }
    }
  }

  static __noinline__ void start_again(const AttentionBackwardArguments& args, char* shared) {
    typename Plain::Lines lines(args, kOwned);
    lines.read_lengths();
#pragma unroll 1
    for (int done = 0; done < kOwned; done += Plain::kTile, lines.first += Plain::kTile) {
      Plain(lines, 0, *typed<typename Plain::Memory>(shared)).run();
    }
  }

  Plain::Lines lines_;
  char* owned_;
  // The lines that are met: by any owned one, by all, and by each of the thread's two.
  int begin_, end_;
  int inner_begin_, inner_end_;
  int window_begins_[2], window_ends_[2];
  // Of the thread's two rows, if it owns rows.
  float log_sums_[2];
  float means_[2];
  float scores_[kPairs];
  float gradients_[kPairs];                     ///< dP.
  float sums_[1 + kOwnsKeys][kWidth / 2] = {};  ///< Of dq or dk, and of dv.
};

template <class Half, int kWidth, bool kOwnsKeys, bool kBiased>
void attention_backward_mma(const AttentionBackwardArguments& args) {
  extern __shared__ Vector<char, 16> shared[];
  MatrixGradients<Half, kWidth, kOwnsKeys, kBiased>(args, shared->items).run();
}

}  // namespace stoker::cuda
