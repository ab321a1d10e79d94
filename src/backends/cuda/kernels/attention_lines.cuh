// What the kernels for attention's gradients share. A line is a key or a packed query row, of one
// key head. A block owns some lines of one kind, and meets those of the other.
#pragma once

#include "backends/cuda/kernels/attention.cuh"

namespace stoker::cuda {

/// The planes of the statistics.
enum Plane { kOrigins, kShares, kMeans, kLogSums };

/// Beyond this, an f32 log-sum-exp is too coarse to give weights that add up to 1.
constexpr float kLargestLse = 128;
constexpr float kBitsPerNat = 1.44269504F;

/// To base 2. NaN if it will not do.
template <class W>
W checked_log_sum(W largest, W lse) {
  return abs(largest) > kLargestLse ? not_a_number() : lse * kBitsPerNat;
}

/// Part of a row's softmax, and of its mean of dP.
template <class W>
struct RowStatistics {
  void absorb(const RowStatistics& other) {
    const W raised = Max{}(largest, other.largest);
    const W shrink = exp_of(largest - reference_point(raised));
    const W weight = exp_of(other.largest - reference_point(raised));
    *this = {raised, total * shrink + other.total * weight,
             weighted * shrink + other.weighted * weight};
  }

  // Once the row is whole.
  W origin() const { return reference_point(largest); }
  W share() const { return total == 0 ? 0 : 1 / total; }
  W mean() const { return total == 0 ? 0 : weighted / total; }
  W log_sum() const { return total == 0 ? 0 : checked_log_sum<W>(largest, largest + log(total)); }

  W largest = -infinity();
  W total = 0;     ///< Of exp(score - largest).
  W weighted = 0;  ///< The sum of dP, weighted likewise.
};

/// Of the parts that kLanes neighbouring lanes hold. The whole warp must call it.
template <int kLanes, class W>
RowStatistics<W> merged(const RowStatistics<W>& part) {
  const W largest = warp_reduce<kLanes>(part.largest, Max{});
  const W weight = exp_of(part.largest - reference_point(largest));
  return {largest, warp_reduce<kLanes>(part.total * weight, Sum{}),
          warp_reduce<kLanes>(part.weighted * weight, Sum{})};
}

template <class W>
struct Score {
  W value = -infinity();  ///< Hidden.
  W slope = 1;            ///< The derivative of the softcap.
};

/// As a `QueryTile`, it is all the rows of its key head.
template <class Q, class KV, bool kOwnsKeys, bool kAligned>
struct OwnedLines : QueryTile {
  using W = Wide<Q>;

  /// The lines that meet the most go first.
  OwnedLines(const AttentionBackwardArguments& arguments, int count, u32 block = blockIdx.x)
      : QueryTile(arguments.forward, 0), backward(arguments) {
    const u32 turn = take_place(block / backward.parts);
    first = (kOwnsKeys ? turn : args.order.tiles - 1 - turn) * count;
    rows = args.queries * args.group;
  }

  int live_lines(bool of_keys) const { return of_keys ? int(length) : rows; }

  /// The lines that any of these owned ones meets.
  Keys met_between(int low, int high) const {
    if (low >= live_lines(kOwnsKeys)) return {0, 0};
    if constexpr (!kOwnsKeys) return window(low, high);
    return {rows_before(low - args.right),
            rows_before(min(Index{high}, length - 1) + args.left + 1)};
  }

  /// Under a causal mask, the first rows see under a sixteenth of the keys. Their weights are so
  /// much larger than the others' that rounding them would show in the whole result.
  int sharp_rows() const { return rows_before(length / 16 - args.right); }

  /// A row of q or k, or with `values` of g or v. One that is not live has no width.
  template <bool kKey, int kRun>
  auto line(bool values, int index) const {
    const int width = index < live_lines(kKey) ? width_of(values) : 0;
    if constexpr (kKey) {
      return Line<KV, kRun, kAligned>{cached<KV>(values ? args.v : args.k, {batch, index}), width};
    } else {
      return Line<Q, kRun, kAligned>{row_of<Q>(values ? backward.g : args.q, index), width};
    }
  }

  /// A row of dq or dk, or with `values` of dv. One that does not exist has no width.
  template <int kRun>
  auto gradient(bool values, int index) const {
    const int width = index < (kOwnsKeys ? args.capacity : rows) ? width_of(values) : 0;
    if constexpr (kOwnsKeys) {
      return Line<KV, kRun, kAligned>{
          cached<KV>(values ? backward.dv : backward.dk, {batch, index}), width};
    } else {
      return Line<Q, kRun, kAligned>{row_of<Q>(backward.dq, index), width};
    }
  }
  /// What a run of it holds, from the run's sums.
  template <int kRun>
  auto finished(bool values, Vector<W, kRun> sums) const {
#pragma unroll
    for (int i = 0; i < kRun; ++i) sums[i] *= values ? 1 : W(args.scale);
    return narrow<Choose<kOwnsKeys, KV, Q>>(sums);
  }

  W* statistic(Plane plane, int row) const {
    const Index owner = Index{batch} * args.packs + kv_head;
    return typed<W>(backward.statistics, (owner * 4 + plane) * backward.plane + row);
  }
  void write_statistics(int row, const RowStatistics<W>& whole) const {
    *statistic(kOrigins, row) = whole.origin();
    *statistic(kShares, row) = whole.share();
    *statistic(kMeans, row) = whole.mean();
    *statistic(kLogSums, row) = whole.log_sum();
  }

  /// From the forward's results, for one of the threads that share a row. It has yet to add its
  /// `saved_product`s, since the mean of dP is also g times y.
  RowStatistics<W> saved_statistics(int row, bool is_first) const {
    return {row < rows ? *row_of<float>(args.lse, row) : -infinity(), W(is_first)};
  }
  template <int kRun>
  W saved_product(int row, int column) const {
    const auto g = line<false, kRun>(true, row);
    const Vector<W, kRun> a = widen(g.read(column));
    const Vector<W, kRun> b = widen(decltype(g){row_of<Q>(args.out, row), g.width}.read(column));
    W sum = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum += a[i] * b[i];
    return sum;
  }

  bool is_biased() const { return args.softcap > 0 || args.slopes.data || args.mask.data; }

  /// From the product of an owned line and one in its window. Out of line, since a copy for each of
  /// a thread's pairs would double the time to compile.
  static __noinline__ Score<W> biased_score(OwnedLines lines, W product, int owned, int met) {
    const AttentionArguments& args = lines.args;
    const Biases<W> biases(lines, kOwnsKeys ? met : owned);
    W score = lines.scaled(product);
    W slope = 1;
    if (args.softcap > 0) {
      const W capped = tanh(score / W(args.softcap));
      score = W(args.softcap) * capped;
      slope -= capped * capped;
    }
    return {biases.add(args, score, kOwnsKeys ? owned : met), slope};
  }

  /// Never fused with an addition, so that all kernels find the same bits.
  float scaled(float product) const { return __fmul_rn(product, float(args.scale)); }
  double scaled(double product) const { return __dmul_rn(product, args.scale); }

  const AttentionBackwardArguments& backward;
  int first;

 private:
  Index rows_before(Index place) const {
    return min(max(place - position(0), Index{0}), Index{queries}) * args.group;
  }
  int width_of(bool values) const { return values ? args.value_depth : args.depth; }
};

}  // namespace stoker::cuda
