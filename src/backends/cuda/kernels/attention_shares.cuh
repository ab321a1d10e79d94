// A block's share of a tile's keys, in the kernels on the tensor cores, and what becomes of its
// results: they go to the output, or into states that the last block to finish merges.
#pragma once

#include "backends/cuda/kernels/attention_softmax.cuh"

namespace stoker::cuda {

/// What a row's sums are measured by.
struct alignas(8) RowTotal {
  float origin = -infinity();
  float total = 0;  ///< Of exp(score - origin).

  float share() const { return total == 0 ? 0 : __fdividef(1, total); }
};

/// Joins the states of two ranges of keys. One in which no key is seen changes no bit.
class Merger {
 public:
  Merger(const RowTotal& earlier, const RowTotal& later) {
    joined.origin = fmaxf(earlier.origin, later.origin);
    shrink_ = exp_of(earlier.origin - reference_point(joined.origin));
    weight_ = exp_of(later.origin - reference_point(joined.origin));
    joined.total = (*this)(earlier.total, later.total);
  }
  float operator()(float earlier, float later) const {
    return fmaf(weight_, later, __fmul_rn(earlier, shrink_));
  }

  RowTotal joined;

 private:
  float shrink_;
  float weight_;
};

/// Values are padded with zeros to kValueDepth. Keys come kKeys at a time.
template <class Q, class Half, int kValueDepth, bool kAligned, bool kPaged, int kRows, int kKeys>
class KeyShare : public QueryTile {
 public:
  /// In place of a state's number.
  static constexpr int kOutput = -1;

  explicit KeyShare(const AttentionArguments& arguments, u32 index = blockIdx.x)
      : QueryTile(arguments, kRows, index) {}

  /// After `read_lengths`. False if this block has no work.
  bool take_share() {
    const Keys all = keys();
    const int grain = args.segmented ? kSegmentKeys : kKeys;
    start_ = args.segmented ? all.begin & -kSegmentKeys : all.begin;
    const int span = max(int(all.end) - start_, 1);
    int share = span;
    splits_ = 1;
    if (gridDim.y > 1 && span > kLongestUnsplit) {
      share = (ceil_div<int>(span, gridDim.y) + grain - 1) & -grain;
      splits_ = ceil_div(span, share);
    }
    states_ = args.segmented ? ceil_div(span, kSegmentKeys) : splits_;
    if (blockIdx.y >= splits_) return false;
    const int own = start_ + blockIdx.y * share;
    first = max(own, int(all.begin));
    begin = args.segmented ? first & -kKeys : first;
    end = min(Index{own} + share, all.end);
    return true;
  }

  /// Where the state that takes in `key` ends.
  int state_end(int key) const {
    return args.segmented ? min((key | (kSegmentKeys - 1)) + 1, end) : end;
  }
  /// Where that state goes.
  int state_at(int key) const {
    if (states_ == 1) return kOutput;
    return args.segmented ? (key - start_) / kSegmentKeys : blockIdx.y;
  }

  Slot slot_in_share(int key) const { return slot_of<kPaged>(key, key >= first && key < end); }

  /// As `gpu::MatrixTiling` lays them out.
  float* state_of(int state, int row) const {
    const u32 state_rows = min(args.queries * args.group, u32(kRows));
    return typed<float>(
        args.partials,
        ((Index{blockIdx.x} * args.states + state) * state_rows + row) * (kValueDepth + 4));
  }
  RowTotal& total_in(float* state) const { return *typed<RowTotal>(state + kValueDepth); }

  /// Where a lane's results go. It has a pair in each run of 8 from `column` on.
  struct Target {
    int state;
    int row;
    int column;
  };

  /// `sum(e)` gives the lane's sums over `keys`.
  template <int kRuns, class Read>
  void write_row(const Target& target, const Keys& keys, const RowTotal& total, Read sum) const {
    if (target.row >= rows) return;
    if (!write_sums<kRuns>(target, total, sum) && total.total == total.total) {
      repair<kRuns>(*this, target, keys.begin, keys.end, total);
    }
  }

  /// The last split to finish merges all states, in order. `threads` of the block call this,
  /// numbered by `thread`, and each loads kAtOnce runs of kRun at a time.
  template <int kRun, int kAtOnce>
  void merge_states(int thread, int threads) const {
    if (states_ == 1) return;
    any_of(threads, false);
    if (splits_ > 1 && !any_of(threads, thread == 0 && finishes_last())) return;
    constexpr int kRunsInRow = kValueDepth / kRun;
    for (int e = thread; e < rows * kRunsInRow; e += threads) {
      merge_run<kRun, kAtOnce>(e / kRunsInRow, e % kRunsInRow * kRun);
    }
  }

  /// The block's tiles of keys start at `begin`. It reads those from `first` to `end`.
  int begin;
  int first;
  int end;

 private:
  /// A merge takes as long as three tiles of keys.
  static constexpr int kLongestUnsplit = 4 * kKeys;

  /// One thread calls it, after a barrier. The count wraps to 0 with the last split.
  bool finishes_last() const {
    u32 before;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(args.finished + blockIdx.x), "r"(splits_ - 1)
                 : "memory");
    return before == splits_ - 1;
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

  /// Returns whether they were finite.
  template <int kRuns, class Read>
  bool write_sums(const Target& target, const RowTotal& total, Read sum) const {
    if (target.state == kOutput) {
      const Line<Q, 2, kAligned> out{row_of<Q>(args.out, target.row), args.value_depth};
      const float share = total.share();
#pragma unroll
      for (int n = 0; n < kRuns; ++n) {
        // The addition leaves no -0, as a merge leaves none.
        const Vector<float, 2> pair{fmaf(sum(2 * n), share, 0), fmaf(sum(2 * n + 1), share, 0)};
        out.write(target.column + 8 * n, narrow<Q>(pair));
      }
      if (target.column == 0) write_lse(target.row, total.origin, total.total);
    } else {
      float* state = state_of(target.state, target.row);
#pragma unroll
      for (int n = 0; n < kRuns; ++n) {
        store<2>(state + target.column + 8 * n, {sum(2 * n), sum(2 * n + 1)});
      }
      if (target.column == 0) total_in(state) = total;
    }
    float spoilt = 0;
#pragma unroll
    for (int e = 0; e < 2 * kRuns; ++e) spoilt = fmaf(sum(e), 0, spoilt);
    return spoilt == 0;
  }

  /// A hidden value that is not finite spoils a tile's product, though its weight is 0. This sums
  /// the lane's part of a row again, over the visible keys alone.
  template <int kRuns>
  static __noinline__ void repair(KeyShare tile, Target target, int from, int to, RowTotal total) {
    const AttentionArguments& args = tile.args;
    const Biases<float> biases(tile, target.row);
    const Keys window = tile.window(target.row);
    const Q* query = tile.template row_of<Q>(args.q, target.row);
    float sums[2 * kRuns] = {};
    for (int key = max(from, int(window.begin)); key < min(to, int(window.end)); ++key) {
      const Slot slot = tile.slot_in_share(key);
      if (!slot.live) continue;
      const Half* k = tile.template cached<Half>(args.k, slot);
      const Half* v = tile.template cached<Half>(args.v, slot);
      float dot = 0;
#pragma unroll 4
      for (int d = 0; d < args.depth; ++d) dot += widen(query[d]) * widen(k[d]);
      const float score = biases.apply(args, __fmul_rn(dot, float(args.scale)), key);
      if (score == -infinity()) continue;
#pragma unroll 1
      for (int e = 0; e < 2 * kRuns; ++e) {
        const int d = target.column + e / 2 * 8 + e % 2;
        if (d < args.value_depth) sums[e] += exp_of(score - total.origin) * widen(v[d]);
      }
    }
    tile.template write_sums<kRuns>(target, total, [&](int e) { return sums[e]; });
  }

  template <int kRun, int kAtOnce>
  void merge_run(int row, int column) const {
    RowTotal total;
    Vector<float, kRun> sums{};
    for (int done = 0; done < states_; done += kAtOnce) {
      RowTotal totals[kAtOnce];
      Vector<float, kRun> parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        float* state = state_of(min(done + i, states_ - 1), row);
        totals[i] = total_in(state);
        parts[i] = load<kRun>(state + column);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const bool exists = done + i < states_;
        const Merger merge(total, exists ? totals[i] : RowTotal{});
        total = merge.joined;
#pragma unroll
        for (int e = 0; e < kRun; ++e) sums[e] = merge(sums[e], exists ? parts[i][e] : 0);
      }
    }
#pragma unroll
    for (int e = 0; e < kRun; ++e) sums[e] = fmaf(sums[e], total.share(), 0);
    const Line<Q, kRun, kAligned> out{row_of<Q>(args.out, row), args.value_depth};
    out.write(column, narrow<Q>(sums));
    if (column == 0) write_lse(row, total.origin, total.total);
  }

  int start_;  ///< Of the first state.
  int splits_;
  int states_;
};

}  // namespace stoker::cuda
