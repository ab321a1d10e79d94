// Attention on the plain cores, for every dtype, made for few queries against many keys.
//
// kLanes lanes share a key, each holding kRuns runs of 8 elements. Each such team keeps a running
// softmax over the keys that fall to it, and the teams' states are merged at the end. Which team
// a key falls to depends on its index alone, and a hidden key changes no bit, so with one split a
// row's result does not depend on the rows beside it. With several, each block takes a part of the
// keys, and the last one to finish merges the parts in a fixed order.
#include "backends/cuda/kernels/attention.cuh"

namespace stoker::cuda {

constexpr int kWarps = 8;

template <class Q, class Cache, int kLanes, int kRuns, int kRows, bool kAligned, bool kPaged,
          bool kBiased>
class StreamingAttention {
 public:
  explicit StreamingAttention(const AttentionArguments& args) : args_(args), tile_(args, kRows) {}

  void run() {
    const Q* queries[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) queries[r] = tile_.row_of<Q>(args_.q, r);
    await_inputs();
    load_queries(queries);
    tile_.read_lengths();

    const Keys all = tile_.keys();
    const Index origin = all.begin / kStride * kStride;
    const Index span = max(all.end - origin, Index{1});
    const Index share = max(ceil_div<Index>(span, gridDim.y * kStride) * kStride, kLeastShare);
    const int splits = ceil_div(span, share);
    if (blockIdx.y >= splits) return;

#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      rows_[r].window = tile_.window(r);
      if constexpr (kBiased) rows_[r].biases = {tile_, r};
    }
    const Index first = origin + blockIdx.y * share;
    const Keys own{max(first, all.begin), min(first + share, all.end)};
    for (Index base = first; base < own.end; base += kStride) absorb(base, own);
    finish(splits);
  }

 private:
  using W = Wide<Q>;
  static constexpr int kTeams = kWarps * 32 / kLanes;
  static constexpr int kWidth = kLanes * kRuns * 8;
  /// The keys that a team loads at once: 128 bytes a lane, with their values.
  static constexpr int kBatch = sizeof(Cache) * kRuns >= 8 ? 1 : 8 / (sizeof(Cache) * kRuns);
  static constexpr Index kStride = kTeams * kBatch;
  /// Merging across blocks takes about as long as two more rounds in one.
  static constexpr Index kLeastShare = 2 * kStride;

  struct Row {
    Keys window;
    Biases<W> biases;
    W largest = -infinity();
    W total = 0;
    W sums[kRuns][8] = {};
  };

  /// A softmax state for each row, as warps and splits hand it on.
  struct State {
    W largest[kRows];
    W total[kRows];
    W sums[kRows][kWidth];
  };

  static int column(int run) { return (run * kLanes + threadIdx.x % kLanes) * 8; }

  void load_queries(const Q* const* queries) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Line<Q, 8, kAligned> query{const_cast<Q*>(queries[r]), args_.depth};
#pragma unroll
      for (int run = 0; run < kRuns; ++run) q_[r][run] = widen(query.read(column(run)));
    }
  }

  void absorb(Index base, const Keys& own) {
    const Index first_key = base + threadIdx.x / kLanes;
    Slot slots[kBatch];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const Index key = first_key + n * kTeams;
      slots[n] = tile_.slot_of<kPaged>(key, own.holds(key));
    }
    Vector<Cache, 8> k[kBatch][kRuns];
    Vector<Cache, 8> v[kBatch][kRuns];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const bool live = slots[n].live;
      using Cached = Line<Cache, 8, kAligned>;
      const Cached key_row{tile_.cached<Cache>(args_.k, slots[n]), live ? args_.depth : 0};
      const Cached value_row{tile_.cached<Cache>(args_.v, slots[n]), live ? args_.value_depth : 0};
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        k[n][run] = key_row.read(column(run));
        v[n][run] = value_row.read(column(run));
      }
    }

#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Row& row = rows_[r];
      W scores[kBatch];
      W largest = row.largest;
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        W dot = 0;
#pragma unroll
        for (int e = 0; e < kRuns * 8; ++e) {
          dot = fma(q_[r][e / 8][e % 8], W(widen(k[n][e / 8][e % 8])), dot);
        }
        dot = warp_reduce<kLanes>(dot, Sum{}) * W(args_.scale);
        const Index key = first_key + n * kTeams;
        scores[n] = !row.window.holds(key) ? -infinity()
                    : kBiased              ? row.biases.apply(args_, dot, key)
                                           : dot;
        largest = Max{}(largest, scores[n]);
      }
      rescale(row, largest);
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        if (scores[n] == -infinity()) continue;  // Its value may be NaN.
        const W weight = exp_of(scores[n] - reference_point(largest));
        row.total += weight;
#pragma unroll
        for (int e = 0; e < kRuns * 8; ++e) {
          W& sum = row.sums[e / 8][e % 8];
          sum = fma(weight, W(widen(v[n][e / 8][e % 8])), sum);
        }
      }
    }
  }

  static void rescale(Row& row, W largest) {
    const W factor = exp_of(row.largest - reference_point(largest));
    row.largest = largest;
    row.total = fma(row.total, factor, W(0));  // As an fma, so that no later addition joins it.
#pragma unroll
    for (int e = 0; e < kRuns * 8; ++e) row.sums[e / 8][e % 8] *= factor;
  }

  /// Merges the teams of a warp, and leaves the result in `state`.
  void publish(State& state) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      Row& row = rows_[r];
      rescale(row, warp_reduce<32, kLanes>(row.largest, Max{}));
      const W total = warp_reduce<32, kLanes>(row.total, Sum{});
      if (lane() == 0) {
        state.largest[r] = row.largest;
        state.total[r] = total;
      }
#pragma unroll
      for (int e = 0; e < kRuns * 8; ++e) {
        const W sum = warp_reduce<32, kLanes>(row.sums[e / 8][e % 8], Sum{});
        if (lane() < kLanes) state.sums[r][column(e / 8) + e % 8] = sum;
      }
    }
  }

  /// Merges `states`, into `target` or, if that is null, into the output.
  void merge(const State* states, int count, State* target) const {
    for (int e = threadIdx.x; e < tile_.rows * kWidth; e += kWarps * 32) {
      const int r = e / kWidth;
      const int d = e % kWidth;
      W largest = -infinity();
#pragma unroll 8
      for (int i = 0; i < count; ++i) largest = Max{}(largest, states[i].largest[r]);
      W total = 0;
      W sum = 0;
#pragma unroll 8
      for (int i = 0; i < count; ++i) {
        const W factor = exp_of(states[i].largest[r] - reference_point(largest));
        total = fma(factor, states[i].total[r], total);
        sum = fma(factor, states[i].sums[r][d], sum);
      }
      if (target) {
        target->sums[r][d] = sum;
        if (d == 0) target->largest[r] = largest;
        if (d == 0) target->total[r] = total;
        continue;
      }
      if (d < args_.value_depth)
        tile_.row_of<Q>(args_.out, r)[d] = narrow<Q>(total == 0 ? 0 : sum / total);
      if (d == 0) tile_.write_lse(r, largest, total);
    }
  }

  void finish(int splits) {
    __shared__ State by_warp[kWarps];
    publish(by_warp[warp()]);
    __syncthreads();
    if (splits == 1) return merge(by_warp, kWarps, nullptr);

    State* by_split = typed<State>(args_.partials, Index{blockIdx.x} * gridDim.y);
    merge(by_warp, kWarps, by_split + blockIdx.y);
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && tile_.is_last_of(splits))) return;
    __threadfence();
    merge(by_split, splits, nullptr);
  }

  const AttentionArguments& args_;
  QueryTile tile_;
  Vector<W, 8> q_[kRows][kRuns];
  Row rows_[kRows];
};

template <class Q, class Cache, int kLanes, int kRuns, int kRows, bool kAligned, bool kPaged,
          bool kBiased>
void attention_stream(const AttentionArguments& args) {
  StreamingAttention<Q, Cache, kLanes, kRuns, kRows, kAligned, kPaged, kBiased>(args).run();
}

}  // namespace stoker::cuda
