// What the kernels on the tensor cores do before and after their products: they take a share of the
// keys, bring queries into registers and the cache into shared memory, and write or merge results.
#pragma once

#include "backends/cuda/kernels/attention_softmax.cuh"
#include "backends/cuda/kernels/mma.cuh"

namespace stoker::cuda {

/// Head sizes are padded with zeros to kDepth and kValueDepth. `Mask` is as `RunningSoftmax` has
/// it.
template <class Q, class Half, int kDepth, int kValueDepth, bool kAligned, bool kPaged, class Mask,
          int kRows, int kKeys>
class TensorTile : public QueryTile {
 public:
  /// f32 queries keep their accuracy: they, and the weights, go in as the sum of two halves.
  static constexpr int kTerms = kSame<Q, f32> ? 2 : 1;
  /// A 16 x 16 left operand, as the sum of its terms.
  using Fragment = Vector<u32, 4>[kTerms];
  using Softmax = RunningSoftmax<kKeys, Mask>;
  using Sums = float[kValueDepth / 2];

  explicit TensorTile(const AttentionArguments& arguments) : QueryTile(arguments, kRows) {}

  /// After `await_inputs`. False if this block has no work.
  bool take_share() {
    read_lengths();
    const Keys all = keys();
    const int span = max(int(all.end - all.begin), 1);
    const int share = max(ceil_div<int>(span, gridDim.y * kKeys) * kKeys, kLeastShare);
    splits_ = ceil_div(span, share);
    begin = all.begin + blockIdx.y * share;
    end = min(Index{begin} + share, all.end);
    return blockIdx.y < splits_;
  }

  /// A tile is panels of 64 columns. The runs of 8 in a panel's row are permuted by the row's
  /// number, which spreads a matrix over all banks and is what wgmma calls a 128-byte swizzle.
  static int offset_in_tile(int key, int run) {
    return run / 8 * kKeys * 128 + key * 128 + (run % 8 ^ key % 8) * 16;
  }

  /// Eight of the first 128 threads copy each key, so a warp takes four of every 16. Each lane
  /// looks up one of its warp's keys, from `base` on.
  Slot look_up(int base) const {
    const int key = base + lane() / 4 * 16 + warp() * 4 + lane() % 4;
    return kPaged ? slot_of<kPaged>(key, key < min(end, base + kKeys)) : Slot{};
  }

  /// Those threads start copying the keys or the values.
  template <bool kValues>
  void fetch(char* tile, int base, const Slot& looked_up) const {
    constexpr int kWidth = kValues ? kValueDepth : kDepth;
    const AttentionArguments::Operand& cache = kValues ? args.v : args.k;
    const int width = kValues ? args.value_depth : args.depth;
    const int key = threadIdx.x / 8;
    const int run = threadIdx.x % 8;
    const Half* own = looked_up.live ? cached<Half>(cache, looked_up) : nullptr;
#pragma unroll
    for (int n = 0; n < kKeys / 16; ++n) {
      const Half* row = kPaged
                            ? bit_cast<Half*>(__shfl_sync(~0U, bit_cast<u64>(own), 4 * n + key % 4))
                            : cached<Half>(cache, {batch, Index{base + key} + 16 * n});
      const bool live = kPaged ? row != nullptr : base + key + 16 * n < end;
      const Line<Half, 8, false> rest{typed<Half>(row, 8 * run), live ? width - 8 * run : 0};
#pragma unroll
      for (int d = 0; d < kWidth; d += 64) {
        char* target = tile + offset_in_tile(key, run) + offset_in_tile(16 * n, d / 8);
        if constexpr (kAligned) {
          copy_async(target, rest.data + d, d < int(rest.width));
        } else {
          store(typed<Half>(target), rest.read(d));
        }
      }
    }
  }

  /// Puts a pair of elements in a fragment.
  static void put(Fragment& fragment, int pair, float low, float high) {
    fragment[0][pair] = pack_halves<Half>(low, high);
    if constexpr (kTerms == 2) {
      const auto rounded = widen(bit_cast<Vector<Half, 2>>(fragment[0][pair]));
      fragment[1][pair] = pack_halves<Half>(low - rounded[0], high - rounded[1]);
    }
  }

  /// For the 16 rows from `first`. `fragment(step)` is where 16 of their columns go.
  template <class Place>
  void load_queries(int first, Softmax& softmax, Place fragment) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first + 8 * half + lane() / 4;
      const Line<Q, 2, kAligned> query{row_of<Q>(args.q, row), args.depth};
      Vector<Q, 2> pairs[kDepth / 8];
#pragma unroll
      for (int n = 0; n < kDepth / 8; ++n) pairs[n] = query.read(column_of(4 * n));
      const float factor = leveller(pairs);
#pragma unroll
      for (int n = 0; n < kDepth / 8; ++n) {
        if constexpr (kTerms == 2) {
          put(fragment(n / 2), n % 2 * 2 + half, pairs[n][0] * factor, pairs[n][1] * factor);
        } else {
          fragment(n / 2)[0][n % 2 * 2 + half] = bit_cast<u32>(pairs[n]);
        }
      }
      softmax.begin_row(half, *this, row, float(args.scale) / factor);
    }
  }

  /// Writes the 16 rows from `first`: to the output, or as this split's states.
  void write_rows(int first, const Softmax& softmax, const Sums& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first + 8 * half + lane() / 4;
      const float total = softmax.total(half);
      if (row >= rows) continue;
      const auto own = [&](int e) { return sums[e / 2 * 4 + 2 * half + e % 2]; };
      if (!write_row(row, softmax.origin(half), total, own) && total == total) {
        repair(*this, row, softmax.origin(half), total);
      }
    }
  }

  /// The last split to finish merges them all, in a fixed order. `threads` of the block call this,
  /// numbered by `thread`.
  void merge_splits(int thread, int threads) const {
    if (splits_ == 1) return;
    __threadfence();
    any_of(threads, false);
    if (!any_of(threads, thread == 0 && is_last_of(splits_))) return;
    __threadfence();
    for (int e = thread; e < rows * (kValueDepth / 4); e += threads) {
      merge_run(e / (kValueDepth / 4), e % (kValueDepth / 4) * 4);
    }
  }

  /// This block's keys.
  int begin;
  int end;

 private:
  static constexpr int kLeastShare = 256;

  /// A power of two that brings an f32 row to the middle of f16's range.
  static float leveller(const Vector<Q, 2> (&pairs)[kDepth / 8]) {
    if constexpr (kTerms == 1) {
      return 1;
    } else {
      float largest = 0;
#pragma unroll
      for (int e = 0; e < kDepth / 4; ++e) largest = fmaxf(largest, fabsf(pairs[e / 2][e % 2]));
      const int exponent = __float_as_uint(warp_reduce<4>(largest, Max{})) >> 23;
      return __int_as_float((127 + min(135 - exponent, 100)) << 23);
    }
  }

  /// A barrier for `threads` of the block.
  static bool any_of(int threads, bool vote) {
    u32 any = vote;
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.red.or.pred p, 1, %1, p; selp.u32 %0, 1, 0, p; }"
        : "+r"(any)
        : "r"(threads)
        : "memory");
    return any != 0;
  }

  /// As `gpu::MatrixTiling` lays them out.
  float* state_of(int split, int row) const {
    const u32 state_rows = min(args.queries * args.group, u32(kRows));
    return typed<float>(args.partials, (Index{blockIdx.x * gridDim.y + split} * state_rows + row) *
                                           (kValueDepth + 4));
  }

  /// `sum(e)` gives the lane's part of the row. Returns whether that was finite.
  template <class Read>
  bool write_row(int row, float origin, float total, Read sum) const {
    float spoilt = 0;
#pragma unroll
    for (int e = 0; e < kValueDepth / 4; ++e) spoilt = fmaf(sum(e), 0, spoilt);
    if (splits_ > 1) {
      float* state = state_of(blockIdx.y, row);
#pragma unroll
      for (int n = 0; n < kValueDepth / 8; ++n) {
        store<2>(state + column_of(4 * n), {sum(2 * n), sum(2 * n + 1)});
      }
      if (lane() % 4 == 0) store<2>(state + kValueDepth, {origin, total});
    } else {
      const Line<Q, 2, kAligned> out{row_of<Q>(args.out, row), args.value_depth};
      const float factor = total == 0 ? 0 : 1 / total;
#pragma unroll
      for (int n = 0; n < kValueDepth / 8; ++n) {
        out.write(column_of(4 * n),
                  narrow<Q>(Vector<float, 2>{sum(2 * n) * factor, sum(2 * n + 1) * factor}));
      }
      if (lane() % 4 == 0) write_lse(row, origin, total);
    }
    return spoilt == 0;
  }

  /// A hidden value that is not finite spoils a tile's product, though its weight is 0. This sums
  /// the lane's part of a row again, over the visible keys alone.
  static __noinline__ void repair(TensorTile tile, int row, float origin, float total) {
    const AttentionArguments& args = tile.args;
    const Biases<float> biases(tile, row);
    const Keys window = tile.window(row);
    const Q* query = tile.template row_of<Q>(args.q, row);
    float sums[kValueDepth / 4] = {};
    for (int key = max(tile.begin, int(window.begin)); key < min(tile.end, int(window.end));
         ++key) {
      const Slot slot = tile.template slot_of<kPaged>(key, true);
      if (!slot.live) continue;
      const Half* k = tile.template cached<Half>(args.k, slot);
      const Half* v = tile.template cached<Half>(args.v, slot);
      float dot = 0;
#pragma unroll 4
      for (int d = 0; d < args.depth; ++d) dot += widen(query[d]) * widen(k[d]);
      const float score = biases.apply(args, __fmul_rn(dot, float(args.scale)), key);
      if (score == -infinity()) continue;
#pragma unroll 1
      for (int e = 0; e < kValueDepth / 4; ++e) {
        const int d = column_of(e / 2 * 4 + e % 2);
        if (d < args.value_depth) sums[e] += exp_of(score - origin) * widen(v[d]);
      }
    }
    tile.write_row(row, origin, total, [&](int e) { return sums[e]; });
  }

  void merge_run(int row, int column) const {
    constexpr int kAtOnce = 16;
    float origin = -infinity();
    float total = 0;
    Vector<float, 4> sums{};
    for (int first = 0; first < splits_; first += kAtOnce) {
      Vector<float, 2> softmaxes[kAtOnce];
      Vector<float, 4> parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float* state = state_of(min(first + i, splits_ - 1), row);
        softmaxes[i] = load<2>(state + kValueDepth);
        parts[i] = load<4>(state + column);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= splits_) break;
        const float raised = fmaxf(origin, softmaxes[i][0]);
        const float shrink = exp_of(origin - reference_point(raised));
        const float weight = exp_of(softmaxes[i][0] - reference_point(raised));
        origin = raised;
        total = fmaf(weight, softmaxes[i][1], total * shrink);
#pragma unroll
        for (int e = 0; e < 4; ++e) sums[e] = fmaf(weight, parts[i][e], sums[e] * shrink);
      }
    }
#pragma unroll
    for (int e = 0; e < 4; ++e) sums[e] = total == 0 ? 0 : sums[e] / total;
    Line<Q, 4, kAligned>{row_of<Q>(args.out, row), args.value_depth}.write(column, narrow<Q>(sums));
    if (column == 0) write_lse(row, origin, total);
  }

  int splits_;
};

}  // namespace stoker::cuda
