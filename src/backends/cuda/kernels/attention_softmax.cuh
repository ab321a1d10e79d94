// The running softmax of the kernels on the tensor cores. A warp owns 16 rows, and a lane a quarter
// of two of them, as mma.cuh describes: element e of a matrix lies in row `half_of(e)` of the two,
// and in column `column_of(e)`.
#pragma once

#include "backends/cuda/kernels/attention.cuh"

namespace stoker::cuda {

constexpr int half_of(int e) { return e / 2 % 2; }
constexpr int column_offset(int e) { return e / 4 * 8 + e % 2; }
inline int column_of(int e) { return lane() % 4 * 2 + column_offset(e); }

inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// In place of a mask's dtype: no bias of any kind, or only a softcap or slopes.
struct Unbiased {};
struct Unmasked {};

template <int kKeys, class Mask>
class RunningSoftmax {
 public:
  static constexpr int kScores = kKeys / 2;
  static constexpr bool kBiased = !kSame<Mask, Unbiased>;
  static constexpr bool kMasked = kBiased && !kSame<Mask, Unmasked>;

  void begin_row(int half, const Keys& window) {
    begin_[half] = window.begin;
    end_[half] = window.end;
    restart(half);
  }
  /// It turns the row's products into scores.
  void set_gain(int half, float gain) { gain_[half] = gain; }
  void bias_row(int half, const QueryTile& tile, int row) {
    if constexpr (kBiased) biases_[half] = {tile, row};
  }
  void restart(int half) { origin_[half] = -infinity(); }

  // These five turn the products with the keys from `base` on into weights. Each rounding is
  // spelled out, so a weight's bits depend on its own row alone, in whatever kernel.

  void score(const AttentionArguments& args, float (&x)[kScores], int base) const {
#pragma unroll
    for (int e = 0; e < kScores; ++e) x[e] = __fmul_rn(x[e], gain_[half_of(e)]);
    if constexpr (kBiased) add_biases(args, x, base);
    hide_outside_windows(x, base);
  }

  /// The whole warp must call it.
  static float highest(const float (&x)[kScores], int half) {
    float pair[2] = {x[2 * half], x[2 * half + 1]};
#pragma unroll
    for (int e = 4; e < kScores; ++e) {
      if (half_of(e) == half) pair[e % 2] = fmaxf(pair[e % 2], x[e]);
    }
    return warp_reduce<4>(fmaxf(pair[0], pair[1]), Max{});
  }

  /// `rescale` must follow before more values are added.
  void raise_origin(int half, float maximum) {
    const bool raise = maximum > origin_[half] + kSlack;
    shrink_[half] = raise ? power_of_two((origin_[half] - maximum) * kLog2E) : 1;
    origin_[half] = raise ? maximum : origin_[half];
  }

  void exponentiate(float (&x)[kScores]) const {
#pragma unroll
    for (int e = 0; e < kScores; ++e) {
      x[e] = power_of_two(__fsub_rn(x[e], reference_point(origin_[half_of(e)])) * kLog2E);
    }
  }

  /// Rescales the lane's part of a row's total, and adds its weights.
  void add_to_total(const float (&x)[kScores], int half, float& total) const {
    float fresh = 0;
#pragma unroll
    for (int e = 2 * half; e < kScores; e += 4) fresh += x[e] + x[e + 1];
    total = fmaf(total, shrink_[half], fresh);
  }

  /// All five in fewer instructions, with roundings that vary and the first row's gain for both.
  void weigh_quickly(const AttentionArguments& args, float (&x)[kScores], int base,
                     float (&totals)[2]) {
    // One warp at a time runs this, so each branch costs as much as 20 scores do. The usual tile
    // takes two. A positive gain can wait to join the exponential's own multiplication.
    const bool scales_first = kBiased || !(gain_[0] > 0);
    float gain = scales_first ? 1 : gain_[0];
    if (scales_first | (base < max(begin_[0], begin_[1])) |
        (base + kKeys > min(end_[0], end_[1]))) {
      if (scales_first) {
#pragma unroll
        for (float& product : x) product *= gain_[0];
        if constexpr (kBiased) add_biases(args, x, base);
      }
      hide_outside_windows(x, base);
    }

    float own[8];
#pragma unroll
    for (int e = 0; e < kScores; ++e) own[e % 8] = e < 8 ? x[e] : fmaxf(own[e % 8], x[e]);
    float origin[2];
    bool is_usual = true;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* parts = own + 2 * half;
      own[2 * half] = __fmul_rn(fmaxf(fmaxf(parts[0], parts[1]), fmaxf(parts[4], parts[5])), gain);
      origin[half] = origin_[half];
      shrink_[half] = 1;
      is_usual &= (own[2 * half] <= origin[half] + kSlack) & (fabsf(origin[half]) <= kHugeOrigin);
    }
    if (!__all_sync(~0U, is_usual)) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        raise_origin(half, warp_reduce<4>(own[2 * half], Max{}));
        totals[half] *= shrink_[half];
        origin[half] = reference_point(origin_[half]);
      }
      if (fmaxf(fabsf(origin[0]), fabsf(origin[1])) > kHugeOrigin) {
#pragma unroll
        for (int e = 0; e < kScores; ++e) x[e] = __fmul_rn(x[e], gain) - origin[half_of(e)];
        gain = 1;
        origin[0] = origin[1] = 0;
      }
    }
#pragma unroll
    for (int e = 0; e < kScores; ++e) {
      x[e] = power_of_two(fmaf(x[e], gain * kLog2E, -origin[half_of(e)] * kLog2E));
      totals[half_of(e)] += x[e];
    }
  }

  template <int kCount>
  void rescale(float (&sums)[kCount]) const {
    if (shrink_[0] == 1 && shrink_[1] == 1) return;
#pragma unroll
    for (int e = 0; e < kCount; ++e) sums[e] = __fmul_rn(sums[e], shrink_[half_of(e)]);
  }

  float origin(int half) const { return origin_[half]; }
  float shrink(int half) const { return shrink_[half]; }

 private:
  static constexpr float kLog2E = 1.44269504F;
  /// The origin follows the maximum only once that is this far ahead, which is seldom, so the sums
  /// seldom need rescaling. Weights stay below 256.
  static constexpr float kSlack = 5.5F;
  /// Beyond this, a fused multiply-add would be out by the rounding of the origin.
  static constexpr float kHugeOrigin = 256;

  void add_biases(const AttentionArguments& args, float (&x)[kScores], int base) const {
    const int first = base + column_of(0);
    if (args.softcap > 0) {
      const float cap = args.softcap;
      const float inverse = 1 / cap;
#pragma unroll
      for (int e = 0; e < kScores; ++e) x[e] = __fmul_rn(cap, tanhf(x[e] * inverse));
    }
    if (args.slopes.data) {
      // Counted from a multiple of 64, so that a huge distance rounds alike for any kKeys.
      const float ahead[2] = {float(biases_[0].position - base / 64 * 64),
                              float(biases_[1].position - base / 64 * 64)};
      const float offset = first - base / 64 * 64;
#pragma unroll
      for (int e = 0; e < kScores; ++e) {
        const float distance = fabsf(ahead[half_of(e)] - (offset + column_offset(e)));
        x[e] = fmaf(-biases_[half_of(e)].slope, distance, x[e]);
      }
    }
    if constexpr (kMasked) add_mask(args, x, base);
  }

  void add_mask(const AttentionArguments& args, float (&x)[kScores], int base) const {
    using Pair = Vector<Mask, 2>;
    const int first = base + column_of(0);
    const Mask* rows[2] = {typed<Mask>(args.mask.data, biases_[0].mask_row + first),
                           typed<Mask>(args.mask.data, biases_[1].mask_row + first)};
    const bool in_pairs = args.mask.stride == 1 && base + kKeys <= args.capacity &&
                          (u64(rows[0]) | u64(rows[1])) % sizeof(Pair) == 0;
    if (!in_pairs) {
#pragma unroll
      for (int e = 0; e < kScores; ++e) {
        const Index key = min(first + column_offset(e), int(args.capacity) - 1);
        x[e] = masked(x[e], rows[half_of(e)][key * args.mask.stride - first]);
      }
      return;
    }
    // As words, which are all on their way before the first is needed.
    using Word = Choose<sizeof(Mask) == 1, u16, Choose<sizeof(Mask) == 2, u32, Pair>>;
    constexpr int kAtOnce = sizeof(Mask) <= 2 || kScores < 16 ? kScores : 16;
#pragma unroll
    for (int begin = 0; begin < kScores; begin += kAtOnce) {
      Word words[kAtOnce / 2];
#pragma unroll
      for (int e = 0; e < kAtOnce; e += 2) {
        words[e / 2] = *typed<Word>(rows[half_of(e)] + column_offset(begin + e));
      }
#pragma unroll
      for (int e = 0; e < kAtOnce; ++e) {
        x[begin + e] = masked(x[begin + e], bit_cast<Pair>(words[e / 2])[e % 2]);
      }
    }
  }

  static float masked(float score, Mask entry) {
    if constexpr (kSame<Mask, boolean>) {
      return entry.bits != 0 ? score : -infinity();
    } else {
      return Biases<float>::masked(score, widen(entry));
    }
  }

  void hide_outside_windows(float (&x)[kScores], int base) const {
    const int first = base + column_of(0);
    if (base < max(begin_[0], begin_[1])) {
#pragma unroll
      for (int e = 0; e < kScores; ++e) {
        if (column_offset(e) < begin_[half_of(e)] - first) x[e] = -infinity();
      }
    }
    if (base + kKeys > min(end_[0], end_[1])) {
#pragma unroll
      for (int e = 0; e < kScores; ++e) {
        if (column_offset(e) >= end_[half_of(e)] - first) x[e] = -infinity();
      }
    }
  }

  int begin_[2];
  int end_[2];
  float gain_[2];
  Biases<float> biases_[2];
  float origin_[2];
  float shrink_[2];
};

}  // namespace stoker::cuda
