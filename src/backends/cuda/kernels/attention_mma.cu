// Attention on the tensor cores, over a cache of halves. Each of four warps owns 16 rows.
#include "backends/cuda/kernels/attention_tiles.cuh"

namespace stoker::cuda {

template <class Q, class Half, int kDepth, int kValueDepth, bool kAligned, bool kPaged, class Mask>
class WarpAttention {
 public:
  WarpAttention(const AttentionArguments& args, char* shared) : tile_(args), keys_(shared) {}

  void run() {
    await_inputs();
    if (!tile_.take_share()) return;
    Slot slot = tile_.look_up(tile_.begin);
    tile_.template fetch<false>(keys_, tile_.begin, slot);
    const bool has_rows = 16 * warp() < tile_.rows;
    if (has_rows) {
      tile_.load_queries(16 * warp(), softmax_, [&](int step) -> Fragment& { return query(step); });
    }

    // The values arrive while the scores are made, and the next keys while the values are used.
    for (int base = tile_.begin; base < tile_.end; base += kKeys) {
      await_copies();
      tile_.template fetch<true>(values(), base, slot);
      slot = tile_.look_up(base + kKeys);
      float scores[kKeys / 2] = {};
      if (has_rows) multiply_keys(scores);
      await_copies();
      if (base + kKeys < tile_.end) tile_.template fetch<false>(keys_, base + kKeys, slot);
      if (!has_rows) continue;
      softmax_.weigh(tile_.args, scores, base);
      softmax_.rescale(sums_);
      multiply_values(scores);
    }
    await_copies();
    if (has_rows) tile_.write_rows(16 * warp(), softmax_, sums_);
    tile_.merge_splits(threadIdx.x, 128);
  }

 private:
  static constexpr AttentionTiles kTiles{kDepth, kValueDepth};
  static constexpr int kKeys = kTiles.warp_keys();
  static constexpr bool kWide = kTiles.is_wide();
  using Tile = TensorTile<Q, Half, kDepth, kValueDepth, kAligned, kPaged, Mask,
                          AttentionTiles::kWarpRows, kKeys>;
  using Fragment = Tile::Fragment;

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

  /// Adds `a` times two matrices of 8 columns to eight sums.
  static void multiply_add(float* sums, const Fragment& a, const Vector<u32, 4>& b) {
#pragma unroll
    for (int e = 0; e < 2 * Tile::kTerms; ++e) {
      mma<Half>(*reinterpret_cast<float(*)[4]>(sums + e % 2 * 4), a[e / 2].items, b[e % 2 * 2],
                b[e % 2 * 2 + 1]);
    }
  }

  void multiply_keys(float (&scores)[kKeys / 2]) {
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
      Fragment q;
#pragma unroll
      for (int term = 0; term < Tile::kTerms; ++term) q[term] = query(step)[term];
      const char* run =
          keys_ + Tile::offset_in_tile(lane() / 16 * 8 + lane() % 8, 2 * step % 8 + lane() / 8 % 2);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        multiply_add(scores + key / 2, q,
                     load_matrices<false>(run + Tile::offset_in_tile(key, step / 4 * 8)));
      }
    }
  }

  void multiply_values(const float (&weights)[kKeys / 2]) {
    Fragment p[kKeys / 16];
#pragma unroll
    for (int e = 0; e < kKeys / 4; ++e) {
      Tile::put(p[e / 4], e % 4, weights[2 * e], weights[2 * e + 1]);
    }
#pragma unroll
    for (int d = 0; d < kValueDepth; d += 16) {
      // Tensor cores truncate as they add, so for f32 each tile starts from zero.
      float fresh[8] = {};
      const char* run = values() + Tile::offset_in_tile(lane() % 16, d % 64 / 8 + lane() / 16);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        multiply_add(Tile::kTerms == 2 ? fresh : sums_ + d / 2, p[key / 16],
                     load_matrices<true>(run + Tile::offset_in_tile(key, d / 64 * 8)));
      }
#pragma unroll
      for (int e = 0; e < (Tile::kTerms == 2 ? 8 : 0); ++e) sums_[d / 2 + e] += fresh[e];
    }
  }

  Tile tile_;
  char* keys_;
  Tile::Softmax softmax_;
  Fragment q_[kWide ? 1 : kDepth / 16];
  Tile::Sums sums_ = {};
};

template <class Q, class Half, int kDepth, int kValueDepth, bool kAligned, bool kPaged, class Mask>
void attention_mma(const AttentionArguments& args) {
  extern __shared__ Vector<char, 16> shared[];
  WarpAttention<Q, Half, kDepth, kValueDepth, kAligned, kPaged, Mask>(args, shared->items).run();
}

}  // namespace stoker::cuda
