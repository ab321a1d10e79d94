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

  /// `gain` turns the row's products into scores.
  void begin_row(int half, const QueryTile& tile, int row, float gain) {
    const Keys window = tile.window(row);
    begin_[half] = window.begin;
    end_[half] = window.end;
    gain_[half] = gain;
    if constexpr (kBiased) biases_[half] = {tile, row};
  }

  /// Turns the products with the keys from `base` on into weights. `rescale` must follow before
  /// their values are added.
  void weigh(const AttentionArguments& args, float (&x)[kScores], int base) {
    // Away from the edges, the gain can wait to join the exponential's own multiplication.
    float gain[2] = {gain_[0], gain_[1]};
    const bool at_edge = base < max(begin_[0], begin_[1]) || base + kKeys > min(end_[0], end_[1]);
    if (kBiased || at_edge || !(gain[0] > 0 && gain[1] > 0)) {
#pragma unroll
      for (int e = 0; e < kScores; ++e) x[e] *= gain[half_of(e)];
      gain[0] = gain[1] = 1;
      if constexpr (kBiased) add_biases(args, x, base);
      if (at_edge) hide_outside_windows(x, base);
    }
    raise_origins(x, gain);

    float origin[2] = {reference_point(origin_[0]), reference_point(origin_[1])};
    // The fused form below would be out by the rounding of a huge origin.
    if (fmaxf(fabsf(origin[0]), fabsf(origin[1])) > 256) {
#pragma unroll
      for (int e = 0; e < kScores; ++e) {
        x[e] = __fmul_rn(x[e], gain[half_of(e)]) - origin[half_of(e)];
      }
      gain[0] = gain[1] = 1;
      origin[0] = origin[1] = 0;
    }
    float totals[4] = {};
#pragma unroll
    for (int e = 0; e < kScores; ++e) {
      x[e] = power_of_two(fmaf(x[e], gain[half_of(e)] * kLog2E, -origin[half_of(e)] * kLog2E));
      totals[e % 4] += x[e];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      total_[half] = fmaf(total_[half], shrink_[half], totals[2 * half] + totals[2 * half + 1]);
    }
  }

  template <int kCount>
  void rescale(float (&sums)[kCount]) const {
    if (shrink_[0] == 1 && shrink_[1] == 1) return;
#pragma unroll
    for (int e = 0; e < kCount; ++e) sums[e] *= shrink_[half_of(e)];
  }

  float origin(int half) const { return origin_[half]; }
  /// The whole warp must call it.
  float total(int half) const { return warp_reduce<4>(total_[half], Sum{}); }

 private:
  static constexpr float kLog2E = 1.44269504F;
  /// The origin follows the maximum only once that is this far ahead, which is seldom, so the sums
  /// seldom need rescaling. Weights stay below 256.
  static constexpr float kSlack = 5.5F;

  void add_biases(const AttentionArguments& args, float (&x)[kScores], int base) const {
    const int first = base + column_of(0);
    if (args.softcap > 0) {
      const float cap = args.softcap;
      const float inverse = 1 / cap;
#pragma unroll
      for (int e = 0; e < kScores; ++e) x[e] = cap * tanhf(x[e] * inverse);
    }
    if (args.slopes.data) {
      const float ahead[2] = {float(biases_[0].position - first),
                              float(biases_[1].position - first)};
#pragma unroll
      for (int e = 0; e < kScores; ++e) {
        x[e] = fmaf(-biases_[half_of(e)].slope, fabsf(ahead[half_of(e)] - column_offset(e)), x[e]);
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
    constexpr int kAtOnce = sizeof(Mask) <= 2 ? kScores : 16;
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
#pragma unroll
    for (int e = 0; e < kScores; ++e) {
      const bool seen = column_offset(e) >= begin_[half_of(e)] - first &&
                        column_offset(e) < end_[half_of(e)] - first;
      x[e] = seen ? x[e] : -infinity();
    }
  }

  void raise_origins(const float (&x)[kScores], const float (&gain)[2]) {
    float highest[4] = {x[0], x[1], x[2], x[3]};
#pragma unroll
    for (int e = 4; e < kScores; ++e) highest[e % 4] = fmaxf(highest[e % 4], x[e]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float own = fmaxf(highest[2 * half], highest[2 * half + 1]);
      const float maximum = __fmul_rn(warp_reduce<4>(own, Max{}), gain[half]);
      const bool raise = maximum > origin_[half] + kSlack;
      shrink_[half] = raise ? power_of_two((origin_[half] - maximum) * kLog2E) : 1;
      origin_[half] = raise ? maximum : origin_[half];
    }
  }

  int begin_[2];
  int end_[2];
  float gain_[2];
  Biases<float> biases_[2];
  float origin_[2] = {-infinity(), -infinity()};
  float total_[2] = {};
  float shrink_[2];
};

}  // namespace stoker::cuda
