// Tiled attention on the tensor cores, over a cache of halves. Each of four warps owns 16 rows.
// f32 queries keep their accuracy: they, and the weights, go in as the sum of two halves.
#include "backends/cuda/kernels/attention.cuh"
#include "backends/cuda/kernels/mma.cuh"

namespace stoker::cuda {

template <class Q, class Half, int kDepth, bool kBiased>
class TiledAttention {
 public:
  explicit TiledAttention(const AttentionArguments& args) : args_(args), tile_(args) {}

  void run() {
    alignas(16) __shared__ Tile keys;
    alignas(16) __shared__ Tile values;
    await_inputs();
    tile_.read_length();
    const Keys all = tile_.keys();
    fetch(keys, args_.k, all.begin, all.end);
#pragma unroll
    for (int half = 0; half < 2; ++half) load_query(half);

    // The values arrive while the scores are made, and the next keys while the values are used.
    for (Index base = all.begin; base < all.end; base += kKeys) {
      await_copies();
      fetch(values, args_.v, base, all.end);
      float scores[kKeys / 8][4] = {};
      multiply_keys(scores, keys);
      await_copies();
      if (base + kKeys < all.end) fetch(keys, args_.k, base + kKeys, all.end);
      const float factors[2] = {to_weights(scores, 0, base), to_weights(scores, 1, base)};
      multiply_values(scores, values, factors);
    }
    await_copies();
#pragma unroll
    for (int half = 0; half < 2; ++half) write_row(half);
  }

 private:
  static constexpr int kRows = 64;
  static constexpr int kKeys = 64;
  static constexpr int kTerms = kSame<Q, f32> ? 2 : 1;
  /// 16 bytes of padding spread a matrix's rows over all banks.
  using Tile = Half[kKeys][kDepth + 8];
  /// A 16 x 16 left operand, as the sum of its terms.
  using Fragment = u32[kTerms][4];

  static int row(int half) { return 16 * warp() + 8 * half + lane() / 4; }
  static int column() { return lane() % 4 * 2; }

  static void put(Fragment& fragment, int slot, float low, float high) {
    fragment[0][slot] = pack_halves<Half>(low, high);
    if constexpr (kTerms == 2) {
      const auto rounded = widen(bit_cast<Vector<Half, 2>>(fragment[0][slot]));
      fragment[1][slot] = pack_halves<Half>(low - rounded[0], high - rounded[1]);
    }
  }

  void fetch(Tile& tile, const AttentionArguments::Operand& cache, Index base, Index end) const {
    const Half* first = tile_.template cache_of<Half>(cache);
#pragma unroll
    for (int n = 0; n < kKeys * kDepth / 8 / 128; ++n) {
      const int run = n * 128 + threadIdx.x;
      const int key = run / (kDepth / 8);
      const int d = run % (kDepth / 8) * 8;
      const bool live = base + key < end;
      copy_async(&tile[key][d], live ? first + (base + key) * cache.row_stride + d : first, live);
    }
  }

  void load_query(int half) {
    const Q* query = tile_.template row_of<Q>(args_.q, row(half));
    Vector<float, 2> pairs[kDepth / 8];
    float largest = 0;
#pragma unroll
    for (int n = 0; n < kDepth / 8; ++n) {
      pairs[n] = widen(load<2>(query + 8 * n + column()));
      largest = fmaxf(largest, fmaxf(fabsf(pairs[n][0]), fabsf(pairs[n][1])));
    }
    // A power of two brings an f32 row to the middle of f16's range.
    const int exponent = __float_as_uint(warp_reduce<4>(largest, Max{})) >> 23;
    const int shift = kTerms == 2 ? min(135 - exponent, 100) : 0;
    const float factor = __int_as_float((127 + shift) << 23);
#pragma unroll
    for (int n = 0; n < kDepth / 8; ++n) {
      put(q_[n / 2], n % 2 * 2 + half, pairs[n][0] * factor, pairs[n][1] * factor);
    }
    scale_[half] = float(args_.scale) / factor;
    scorers_[half] = {tile_, row(half)};
  }

  void multiply_keys(float (&scores)[kKeys / 8][4], const Tile& keys) const {
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
#pragma unroll
      for (int n = 0; n < kKeys / 8; n += 2) {
        const auto b = load_matrices<false>(
            &keys[8 * n + lane() / 16 * 8 + lane() % 8][16 * step + lane() / 8 % 2 * 8]);
#pragma unroll
        for (int term = 0; term < kTerms; ++term) {
          mma<Half>(scores[n], q_[step][term], b[0], b[1]);
          mma<Half>(scores[n + 1], q_[step][term], b[2], b[3]);
        }
      }
    }
  }

  /// Turns one row's products into softmax weights. Returns what its earlier sums shrink by.
  float to_weights(float (&scores)[kKeys / 8][4], int half, Index base) {
    const Keys& window = scorers_[half].window();
    const int begin = min(max(window.begin - base, Index{0}), Index{kKeys});
    const int end = min(max(window.end - base, Index{0}), Index{kKeys});
    float largest = largest_[half];
#pragma unroll
    for (int e = 0; e < kKeys / 4; ++e) {
      float& score = scores[e / 2][2 * half + e % 2];
      const int key = e / 2 * 8 + column() + e % 2;
      score = key >= begin && key < end ? scorers_[half].biased(score * scale_[half], base + key)
                                        : -infinity();
      largest = fmaxf(largest, score);
    }
    largest = warp_reduce<4>(largest, Max{});
    const float factor = exp_of(largest_[half] - reference_point(largest));
    largest_[half] = largest;
    float total = 0;
#pragma unroll
    for (int e = 0; e < kKeys / 4; ++e) {
      float& score = scores[e / 2][2 * half + e % 2];
      total += score = exp_of(score - reference_point(largest));
    }
    total_[half] = total_[half] * factor + total;
    return factor;
  }

  void multiply_values(const float (&weights)[kKeys / 8][4], const Tile& values,
                       const float (&factors)[2]) {
    Fragment p[kKeys / 16];
#pragma unroll
    for (int e = 0; e < kKeys / 4; ++e) {
      put(p[e / 4], e % 4, weights[e / 2][e % 2 * 2], weights[e / 2][e % 2 * 2 + 1]);
    }
#pragma unroll
    for (int n = 0; n < kDepth / 8; n += 2) {
      // Tensor cores truncate as they add, so each tile starts from zero and joins by an fma.
      float sums[2][4] = {};
#pragma unroll
      for (int step = 0; step < kKeys / 16; ++step) {
        const auto b =
            load_matrices<true>(&values[16 * step + lane() % 16][8 * n + lane() / 16 * 8]);
#pragma unroll
        for (int term = 0; term < kTerms; ++term) {
          mma<Half>(sums[0], p[step][term], b[0], b[1]);
          mma<Half>(sums[1], p[step][term], b[2], b[3]);
        }
      }
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        float& sum = sums_[n + e / 4][e % 4];
        sum = fmaf(sum, factors[e % 4 / 2], sums[e / 4][e % 4]);
      }
    }
  }

  void write_row(int half) const {
    const float total = warp_reduce<4>(total_[half], Sum{});
    if (row(half) >= tile_.rows) return;
    Q* out = tile_.template row_of<Q>(args_.out, row(half));
    const float factor = 1 / total;
    bool finite = true;
#pragma unroll
    for (int n = 0; n < kDepth / 8; ++n) {
      Vector<float, 2> pair;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        pair[i] = total == 0 ? 0 : sums_[n][2 * half + i] * factor;
        finite = finite && isfinite(pair[i]);
      }
      store(out + 8 * n + column(), narrow<Q>(pair));
    }
    if (!finite && total == total) repair(tile_, row(half), largest_[half], total);
  }

  /// A hidden value that is not finite spoils a tile's product, though its weight is 0. This sums
  /// the lane's part of a row again, over the visible keys alone.
  static __noinline__ void repair(QueryTile<kRows> tile, int row, float largest, float total) {
    const AttentionArguments& args = tile.args;
    const Scorer<float, kBiased> scorer(tile, row);
    const Q* query = tile.template row_of<Q>(args.q, row);
    float sums[kDepth / 4] = {};
    for (Index key = scorer.window().begin; key < scorer.window().end; ++key) {
      const Half* k = tile.template cache_of<Half>(args.k) + key * args.k.row_stride;
      const Half* v = tile.template cache_of<Half>(args.v) + key * args.v.row_stride;
      float dot = 0;
#pragma unroll 4
      for (int d = 0; d < kDepth; ++d) dot += widen(query[d]) * widen(k[d]);
      const float score = scorer.biased(dot * float(args.scale), key);
      if (score == -infinity()) continue;
#pragma unroll
      for (int e = 0; e < kDepth / 4; ++e) {
        sums[e] += exp_of(score - largest) * widen(v[e / 2 * 8 + column() + e % 2]);
      }
    }
    Q* out = tile.template row_of<Q>(args.out, row);
#pragma unroll
    for (int e = 0; e < kDepth / 4; ++e)
      out[e / 2 * 8 + column() + e % 2] = narrow<Q>(sums[e] / total);
  }

  const AttentionArguments& args_;
  QueryTile<kRows> tile_;
  Fragment q_[kDepth / 16];
  Scorer<float, kBiased> scorers_[2];
  float scale_[2];
  float largest_[2] = {-infinity(), -infinity()};
  float total_[2] = {};
  float sums_[kDepth / 8][4] = {};
};

template <class Q, class Half, int kDepth, bool kBiased>
void attention_mma(const AttentionArguments& args) {
  TiledAttention<Q, Half, kDepth, kBiased>(args).run();
}

}  // namespace stoker::cuda
