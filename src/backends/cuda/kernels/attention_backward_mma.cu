// Attention's gradients in halves, on the tensor cores. Each of eight warps owns 16 lines, whose
// gradients stay in registers, while the lines that they meet pass through two stages.
//
// The products take no care of what is hidden and not finite, of a dS that overflows f16, or of a
// huge log-sum-exp. Each of those leaves a sum that is not finite, and the block then starts again
// on the plain cores.
#include "backends/cuda/kernels/attention_backward.cu"
#include "backends/cuda/kernels/attention_softmax.cuh"
#include "backends/cuda/kernels/warpgroup.cuh"

namespace stoker::cuda {

/// A tile of kLines is panels of 64 columns, swizzled as in attention_tiles.cuh.
template <int kLines>
int offset_in_panels(int line, int run) {
  return run / 8 * kLines * 128 + line * 128 + (run % 8 ^ line % 8) * 16;
}

/// The two kinds of product, by single warps. Each is done when it returns.
template <class Half, int kWidth, int kMet>
struct WarpProducts {
  static constexpr int kOwned = GradientTiles::kOwned;

  /// c = the warp's owned lines times the transpose of `met`.
  static void start_pairs(float (&c)[kMet / 2], const char* owned, const char* met) {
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
  static void start_sums(float (&c)[kWidth / 2], const Vector<u32, 4> (&a)[kMet / 16],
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

  static void await_stage() { await_copies(); }
  template <int kPending, int kCount>
  static void await(float (&)[kCount]) {}

 private:
  static void add(float* c, const Vector<u32, 4>& a, const Vector<u32, 4>& b) {
    mma<Half>(*reinterpret_cast<float(*)[4]>(c), a.items, b[0], b[1]);
    mma<Half>(*reinterpret_cast<float(*)[4]>(c + 4), a.items, b[2], b[3]);
  }
};

/// The same by Hopper's warpgroups, which go on while a product runs.
template <class Half, int kWidth, int kMet>
struct GroupProducts {
  static constexpr int kOwnedPanel = GradientTiles::kOwned * 128;
  static constexpr int kMetPanel = kMet * 128;

  static void start_pairs(float (&c)[kMet / 2], const char* owned, const char* met) {
    // The shuffle tells the compiler that a warp agrees on this.
    const u32 group = __shfl_sync(~0U, threadIdx.x / 128, 0);
    const u64 a = panel_descriptor(shared_address(owned) + group * 64 * 128, kOwnedPanel);
    const u64 b = panel_descriptor(shared_address(met), kMetPanel);
    open_products();
    start_shared_product<Half, false>(c, a, b);
#pragma unroll
    for (int step = 1; step < kWidth / 16; ++step) {
      start_shared_product<Half, true>(c, a + (step / 4 * kOwnedPanel + step % 4 * 32) / 16,
                                       b + (step / 4 * kMetPanel + step % 4 * 32) / 16);
    }
    close_products();
  }

  static void start_sums(float (&c)[kWidth / 2], Vector<u32, 4> (&a)[kMet / 16], const char* met) {
    const u64 b = panel_descriptor(shared_address(met), kMetPanel);
#pragma unroll
    for (int e = 0; e < kMet / 4; ++e) asm volatile("" : "+r"(a[e / 4][e % 4])::"memory");
    pin(c);
    open_products();
#pragma unroll
    for (int step = 0; step < kMet / 16; ++step) {
      start_product<Half, true, true>(c, a[step], b + step * 16 * 128 / 16);
    }
    close_products();
  }

  static void await_stage() {
    await_copies();
    show_to_products();
  }
  template <int kPending, int kCount>
  static void await(float (&c)[kCount]) {
    await_products<kPending>(c);
  }
};

/// Rows are padded with zeros to kWidth.
template <class Half, int kWidth, bool kOwnsKeys, bool kBiased, bool kByGroups>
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
    sweep([&](const char* stage, int base) { add_gradients(stage, base); });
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
  static constexpr GradientTiles kTiles{kWidth, kByGroups};
  static constexpr int kOwned = GradientTiles::kOwned;
  static constexpr int kMet = kTiles.met();
  static constexpr int kPairs = kMet / 2;
  using Plain = PlainGradients<Half, Half, kOwnsKeys, true, 16, kWidth / 64>;
  using Products =
      Choose<kByGroups, GroupProducts<Half, kWidth, kMet>, WarpProducts<Half, kWidth, kMet>>;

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

  /// Calls `body` on each stage, once the scores are there and while dP is on its way. The first
  /// stage must be on its way already.
  template <class Body>
  void sweep(Body body) {
    for (int base = begin_, turn = 0; base < end_; base += kMet, turn ^= 1) {
      const char* stage = stage_at(turn);
      Products::await_stage();
      Products::start_pairs(scores_, owned_, stage);
      Products::start_pairs(gradients_, owned_ + kTiles.owned_bytes(), stage + kTiles.met_bytes());
      fetch_stage(turn ^ 1, base + kMet);
      Products::template await<1>(scores_);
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
  float score(int e, int base) const {
    if constexpr (!kBiased) return scores_[e];
    const Keys window{window_begins_[half_of(e)], window_ends_[half_of(e)]};
    return lines_.score(scores_[e], owned(half_of(e)), window, base + column_of(e));
  }
  float gain() const { return kBiased ? 1 : float(lines_.args.scale); }

  void find_statistics() {
    RowStatistics<float> parts[2];
    if (lines_.args.lse.data) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        parts[half] = lines_.template saved_statistics<8>(owned(half), lane() % 4, 4);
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
      weights[e] = __fmul_rn(score(e, base), gain());
      fresh[half_of(e)].largest = fmaxf(fresh[half_of(e)].largest, weights[e]);
    }
#pragma unroll
    for (int e = 0; e < kPairs; ++e) weights[e] = exp_of(weights[e] - fresh[half_of(e)].origin());
    Products::template await<0>(gradients_);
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

  /// The weights are made while dP is, and dS while the weights are used.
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
        pair[i] = power_of_two(fmaf(score(e + i, base), gain() * kBitsPerNat, -log_sums[i]));
        weights[e + i] = kBiased ? pair[i] * lines_.cap_slope(scores_[e + i]) : pair[i];
      }
      p[e / 8][e % 8 / 2] = pack_halves<Half>(pair[0], pair[1]);
    }
    if constexpr (kOwnsKeys) Products::start_sums(sums_[1], p, stage + kTiles.met_bytes());
    Products::template await<kOwnsKeys ? 1 : 0>(gradients_);
#pragma unroll
    for (int e = 0; e < kPairs; e += 2) {
      const Vector<float, 2> means = statistics(kMeans, stage, e);
      ds[e / 8][e % 8 / 2] = pack_halves<Half>(weights[e] * (gradients_[e] - means[0]),
                                               weights[e + 1] * (gradients_[e + 1] - means[1]));
    }
    Products::start_sums(sums_[0], ds, stage);
#pragma unroll
    for (auto& sums : sums_) Products::template await<0>(sums);
  }

  void write_gradients() const {
#pragma unroll
    for (int which = 0; which <= kOwnsKeys; ++which) {
#pragma unroll
      for (int e = 0; e < kWidth / 2; e += 2) {
        lines_.template write_gradient<2>(which == 1, owned(half_of(e)), column_of(e),
                                          {sums_[which][e], sums_[which][e + 1]});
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

template <class Half, int kWidth, bool kOwnsKeys, bool kBiased, bool kByGroups>
void attention_backward_mma(const AttentionBackwardArguments& args) {
  extern __shared__ Vector<char, 16> shared[];
  MatrixGradients<Half, kWidth, kOwnsKeys, kBiased, kByGroups>(args, shared->items).run();
}

}  // namespace stoker::cuda
