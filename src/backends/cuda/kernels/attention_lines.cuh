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
  /// To base 2. NaN if it will not do.
  W log_sum() const {
    if (total == 0) return 0;
    return abs(largest) > kLargestLse ? not_a_number() : (largest + log(total)) * kBitsPerNat;
  }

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

/// As a `QueryTile`, it is all the rows of its key head.
template <class Q, class KV, bool kOwnsKeys, bool kAligned>
struct OwnedLines : QueryTile {
  using W = Wide<Q>;

  /// The key heads of a section stay in L2 together. In it, the lines that meet the most go first.
  OwnedLines(const AttentionBackwardArguments& arguments, int count)
      : QueryTile(arguments.forward, 1 << 30), backward(arguments) {
    const u32 tile = blockIdx.x / backward.parts;
    const u32 first_owner = tile / backward.tiles / backward.section * backward.section;
    const u32 owners = min(backward.section, backward.owners - first_owner);
    const u32 place = tile - first_owner * backward.tiles;
    const u32 owner = first_owner + place % owners;
    batch = owner / args.kv_heads;
    kv_head = owner % args.kv_heads;
    first = (kOwnsKeys ? place / owners : backward.tiles - 1 - place / owners) * count;
  }

  int live_lines(bool of_keys) const { return of_keys ? int(length) : rows; }

  /// The lines that any of these owned ones meets.
  Keys met_between(int low, int high) const {
    if (low >= live_lines(kOwnsKeys)) return {0, 0};
    if constexpr (!kOwnsKeys) return window(low, high);
    const auto rows_before = [&](Index place) {
      return min(max(place - position(0), Index{0}), Index{queries}) * args.group;
    };
    return {rows_before(low - args.right),
            rows_before(min(Index{high}, length - 1) + args.left + 1)};
  }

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

  /// A run of dq or dk before it is scaled, or with `values` of dv.
  template <int kRun>
  void write_gradient(bool values, int index, int column, Vector<W, kRun> sums) const {
#pragma unroll
    for (int i = 0; i < kRun; ++i) sums[i] *= values ? 1 : W(args.scale);
    if (index >= (kOwnsKeys ? args.capacity : rows)) return;
    if constexpr (kOwnsKeys) {
      KV* target = cached<KV>(values ? backward.dv : backward.dk, {batch, index});
      Line<KV, kRun, kAligned>{target, width_of(values)}.write(column, narrow<KV>(sums));
    } else {
      Line<Q, kRun, kAligned>{row_of<Q>(backward.dq, index), args.depth}.write(column,
                                                                               narrow<Q>(sums));
    }
  }

  W* statistic(Plane plane, int row) const {
    const Index owner = Index{batch} * args.kv_heads + kv_head;
    return typed<W>(backward.statistics, (owner * 4 + plane) * backward.plane + row);
  }
  void write_statistics(int row, const RowStatistics<W>& whole) const {
    *statistic(kOrigins, row) = whole.origin();
    *statistic(kShares, row) = whole.share();
    *statistic(kMeans, row) = whole.mean();
    *statistic(kLogSums, row) = whole.log_sum();
  }

  /// From the forward's results, as one of `parts` parts. The mean of dP is also g times y.
  template <int kRun>
  RowStatistics<W> saved_statistics(int row, int part, int parts) const {
    if (row >= rows) return {};
    const auto g = line<false, kRun>(true, row);
    const Line<Q, kRun, kAligned> y{row_of<Q>(args.out, row), args.value_depth};
    RowStatistics<W> saved{*row_of<float>(args.lse, row), W(part == 0)};
    for (int column = part * kRun; column < args.value_depth; column += parts * kRun) {
      const Vector<W, kRun> a = widen(g.read(column));
      const Vector<W, kRun> b = widen(y.read(column));
#pragma unroll
      for (int i = 0; i < kRun; ++i) saved.weighted += a[i] * b[i];
    }
    return saved;
  }

  /// Of an owned line, which meets those in `window`, and another. -inf if they are hidden.
  W score(W product, int owned, const Keys& window, int met) const {
    if (!window.holds(met)) return -infinity();
    return Biases<W>(*this, kOwnsKeys ? met : owned)
        .apply(args, scaled(product), kOwnsKeys ? owned : met);
  }

  /// The derivative of the softcap.
  W cap_slope(W product) const {
    if (!(args.softcap > 0)) return 1;
    const W capped = tanh(scaled(product) / W(args.softcap));
    return 1 - capped * capped;
  }

  const AttentionBackwardArguments& backward;
  int first;

 private:
  int width_of(bool values) const { return values ? args.value_depth : args.depth; }
  W scaled(W product) const { return product * W(args.scale); }
};

}  // namespace stoker::cuda
