// Attention on the tensor cores, over a cache of halves. Each of four warps owns 16 rows.
// attention_decode.cu does the same arithmetic, to the bit: change both or neither.
#include "backends/cuda/kernels/attention_tiles.cuh"

namespace stoker::cuda {

template <class Q, class Half, int kDepth, int kValueDepth, bool kAligned, bool kPaged, class Mask>
class WarpAttention {
 public:
  WarpAttention(const AttentionArguments& args, char* shared) : tile_(args), keys_(shared) {}

  void run() {
    await_inputs();
    tile_.read_lengths();
    if (!tile_.take_share()) return;
    slot_ = tile_.look_up(tile_.begin);
    tile_.template fetch<false>(keys_, tile_.begin, slot_);
    if (has_rows()) load_queries();
    int base = tile_.begin;
    do {
      const int from = base;
      const int to = tile_.state_end(from);
      for (; base < to; base += kKeys) absorb(base);
      if (has_rows()) end_state(from);
    } while (base < tile_.end);
    await_copies();
    if (!tile_.args.segmented) tile_.template merge_states<4, 16>(threadIdx.x, 128);
  }

 private:
  static constexpr AttentionTiles kTiles{kDepth, kValueDepth};
  static constexpr int kKeys = kTiles.warp_keys();
  static constexpr bool kWide = kTiles.is_wide();
  static constexpr int kTerms = kTermsOf<Q>;
  using Tile =
      TensorTile<Q, Half, kDepth, kValueDepth, kAligned, kPaged, AttentionTiles::kWarpRows, kKeys>;
  /// A 16 x 16 left operand, as the sum of its terms.
  using Fragment = Vector<u32, 4>[kTerms];

  bool has_rows() const { return 16 * warp() < tile_.rows; }
  static int row(int half) { return 16 * warp() + 8 * half + lane() / 4; }
  char* values() const { return keys_ + AttentionTiles::bytes(kKeys, kDepth); }

  /// In shared memory too, a thread's fragments are its own.
  Fragment& query(int step) {
    if constexpr (kWide) {
      char* queries = values() + AttentionTiles::bytes(kKeys, kValueDepth);
      return *typed<Fragment>(queries, step * 128 + threadIdx.x);
    } else {
      return q_[step];
    }
  }

  static void put(Fragment& fragment, int pair, float low, float high) {
    const Vector<u32, 2> terms = terms_of<Half>(low, high);
#pragma unroll
    for (int term = 0; term < kTerms; ++term) fragment[term][pair] = terms[term];
  }

  void load_queries() {
    const AttentionArguments& args = tile_.args;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Line<Q, 2, kAligned> line{tile_.template row_of<Q>(args.q, row(half)), args.depth};
      Vector<Q, 2> pairs[kDepth / 8];
#pragma unroll
      for (int n = 0; n < kDepth / 8; ++n) pairs[n] = line.read(column_of(4 * n));
      float factor = 1;
      if constexpr (kTerms == 2) {
        float largest = 0;
#pragma unroll
        for (int e = 0; e < kDepth / 4; ++e) largest = fmaxf(largest, fabsf(pairs[e / 2][e % 2]));
        factor = leveller(warp_reduce<4>(largest, Max{}));
      }
#pragma unroll
      for (int n = 0; n < kDepth / 8; ++n) {
        if constexpr (kTerms == 2) {
          put(query(n / 2), n % 2 * 2 + half, pairs[n][0] * factor, pairs[n][1] * factor);
        } else {
          query(n / 2)[0][n % 2 * 2 + half] = bit_cast<u32>(pairs[n]);
        }
      }
      softmax_.begin_row(half, tile_.window(row(half)));
      softmax_.set_gain(half, gain_of(args, factor));
      softmax_.bias_row(half, tile_, row(half));
    }
  }

  /// The values arrive while the scores are made, and the next keys while the values are used.
  void absorb(int base) {
    await_copies();
    tile_.template fetch<true>(values(), base, slot_);
    slot_ = tile_.look_up(base + kKeys);
    float scores[kKeys / 2] = {};
    if (has_rows()) multiply_keys(scores);
    await_copies();
    if (base + kKeys < tile_.end) tile_.template fetch<false>(keys_, base + kKeys, slot_);
    if (!has_rows()) return;
    softmax_.score(tile_.args, scores, base);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      softmax_.raise_origin(half, softmax_.highest(scores, half));
    softmax_.exponentiate(scores);
    softmax_.rescale(sums_);
    multiply_values(scores);
  }

  /// Adds to eight sums the products of kSteps fragments, each with two matrices of 8 columns.
  template <int kSteps, class Left, class Right>
  static void multiply_add(float* sums, Left left, Right right) {
    // Tensor cores truncate as they add, so for f32 each product starts from zero.
    float fresh[2][8] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Vector<u32, 4> b = right(step);
#pragma unroll
      for (int term = 0; term < kTerms; ++term) {
        const Vector<u32, 4> a = left(step)[term];
        auto* c = reinterpret_cast<float(*)[4]>(kTerms == 2 ? fresh[term] : sums);
        mma<Half>(c[0], a.items, b[0], b[1]);
        mma<Half>(c[1], a.items, b[2], b[3]);
      }
    }
#pragma unroll
    for (int e = 0; e < (kTerms == 2 ? 8 : 0); ++e) sums[e] += fresh[0][e] + fresh[1][e];
  }

  void multiply_keys(float (&scores)[kKeys / 2]) {
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      multiply_add<kDepth / 16>(
          scores + key / 2, [&](int step) -> Fragment& { return query(step); },
          [&](int step) {
            const int own = offset_in_panels<kKeys>(lane() / 16 * 8 + lane() % 8,
                                                    2 * step % 8 + lane() / 8 % 2);
            return load_matrices<false>(keys_ + own + offset_in_panels<kKeys>(key, step / 4 * 8));
          });
    }
  }

  void multiply_values(const float (&weights)[kKeys / 2]) {
    Fragment p[kKeys / 16];
#pragma unroll
    for (int e = 0; e < kKeys / 4; ++e) put(p[e / 4], e % 4, weights[2 * e], weights[2 * e + 1]);
#pragma unroll
    for (int half = 0; half < 2; ++half) softmax_.add_to_total(weights, half, totals_[half]);
#pragma unroll
    for (int d = 0; d < kValueDepth; d += 16) {
      const char* run = values() + offset_in_panels<kKeys>(lane() % 16, d % 64 / 8 + lane() / 16);
      multiply_add<kKeys / 16>(
          sums_ + d / 2, [&](int step) -> Fragment& { return p[step]; },
          [&](int step) {
            return load_matrices<true>(run + offset_in_panels<kKeys>(16 * step, d / 64 * 8));
          });
    }
  }

  void end_state(int from) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      tile_.end_state(from, row(half),
                      {softmax_.origin(half), warp_reduce<4>(totals_[half], Sum{})},
                      [&](int e) -> float& { return sums_[e / 2 * 4 + 2 * half + e % 2]; });
      softmax_.restart(half);
      totals_[half] = 0;
    }
#pragma unroll
    for (float& sum : sums_) sum = 0;
  }

  Tile tile_;
  char* keys_;
  Slot slot_;
  RunningSoftmax<kKeys, Mask> softmax_;
  Fragment q_[kWide ? 1 : kDepth / 16];
  float totals_[2] = {};  ///< The lane's parts.
  float sums_[kValueDepth / 2] = {};
};

template <class Q, class Half, int kDepth, int kValueDepth, bool kAligned, bool kPaged, class Mask>
void attention_mma(const AttentionArguments& args) {
  extern __shared__ Vector<char, 16> shared[];
  WarpAttention<Q, Half, kDepth, kValueDepth, kAligned, kPaged, Mask>(args, shared->items).run();
}

}  // namespace stoker::cuda
