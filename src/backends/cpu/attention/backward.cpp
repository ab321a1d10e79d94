// The gradients of attention. A tile of queries meets all its keys at once, with a query in each
// vector lane. Its softmax is then whole, so five products do, and the forward's results are of no
// use. Memory is linear in the number of keys.
#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/attention/operands.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/simd/attention.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/moves.hpp"
#include "backends/cpu/simd/rows.hpp"

namespace stoker::cpu {
namespace {

constexpr std::int64_t kTileQueries = 64;
/// An odd number of cache lines, so that a column's entries spread over all cache sets.
constexpr std::int64_t kStride = kTileQueries + 16;
/// So many keys stay in L1 beside their weights.
constexpr std::int64_t kCachedKeys = 64;

/// Rows in scratch memory, padded with zeros to whole panels.
template <class T>
struct Padded {
  T* operator[](std::int64_t row) const { return first + row * stride(); }
  [[nodiscard]] std::int64_t stride() const { return round_up(width, kPanelColumns); }
  [[nodiscard]] Padded from(std::int64_t row) const { return {(*this)[row], width}; }

  void load(std::int64_t row, const Line& line) const {
    convert(line, Line::over((*this)[row]), width);
    std::fill((*this)[row] + width, (*this)[row + 1], 0);
  }
  void clear(std::int64_t begin, std::int64_t end) const {
    std::fill((*this)[begin], (*this)[end], 0);
  }
  [[nodiscard]] bool is_finite(std::int64_t rows) const {
    return std::isfinite(row_kernels<T>().sum(first, rows * stride(), 0));
  }

  T* first;
  std::int64_t width;
};

/// Rows of q or k, with the rows of g or v that belong to them.
template <class T>
struct RowPairs {
  Padded<T> scoring;
  Padded<T> values;
};

/// What `differentiate_softmax` leaves, or its transpose.
template <class T>
struct Weights {
  const T* first;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t row_stride = kStride;
  std::int64_t depth_stride = 1;
};

/// sums += weights * x. A hidden pair weighs -0, and must not meet an x that is not finite.
template <class T>
void add_product(const Padded<T>& sums, const Weights<T>& weights, const Padded<T>& x) {
  if (x.is_finite(weights.depth)) {
    multiply<T>({.rows = weights.rows,
                 .columns = x.stride(),
                 .depth = weights.depth,
                 .a = weights.first,
                 .a_row_stride = weights.row_stride,
                 .a_depth_stride = weights.depth_stride,
                 .b = x.first,
                 .b_depth_stride = x.stride(),
                 .c = sums.first,
                 .c_row_stride = sums.stride(),
                 .accumulate = true});
    return;
  }
  for (std::int64_t row = 0; row < weights.rows; ++row) {
    for (std::int64_t i = 0; i < weights.depth; ++i) {
      const T weight = weights.first[row * weights.row_stride + i * weights.depth_stride];
      if (weight == 0 && std::signbit(weight)) continue;
      for (std::int64_t d = 0; d < x.width; ++d) sums[row][d] += weight * x[i][d];
    }
  }
}

/// A task takes one key head, or with `may_split` every so many of its tiles of queries.
template <class T>
class AttentionBackward : public Job {
 public:
  AttentionBackward(const Call& call, bool may_split)
      : Job(call),
        a_(call),
        g_rows_(a_.g, a_.query_strides(a_.g)),
        dk_rows_(call.output(1), a_.cache_strides(call.output(1))),
        dv_rows_(call.output(2), a_.cache_strides(call.output(2))),
        splits_(may_split ? useful_splits() : 1) {}

  void run() const {
    parallel_for_each(threads(), owners_ * splits_, 1,
                      [&](std::int64_t task, int worker) { run_task(task, worker); });
    if (splits_ == 1) return;
    const auto merge = [&](std::int64_t index, int /*worker*/) {
      const std::int64_t owner = index / a_.capacity;
      write_key(owner, index % a_.capacity, owner * splits_);
    };
    parallel_for_each(threads(), owners_ * a_.capacity, grain_for(splits_ * pair_width_), merge);
  }

 private:
  [[nodiscard]] std::int64_t useful_splits() const {
    if (owners_ % threads() == 0 || tiles_ == 0) return 1;
    return std::min(ceil_div(2 * std::int64_t{threads()}, owners_), tiles_);
  }

  [[nodiscard]] RowPairs<T> pairs_at(T* memory, std::int64_t rows) const {
    const Padded<T> scoring{memory, a_.depth};
    return {scoring, {scoring[rows], a_.value_depth}};
  }
  /// dk and dv so far.
  [[nodiscard]] RowPairs<T> key_sums(std::int64_t slot) const {
    return pairs_at(key_sums_ + slot * a_.capacity * pair_width_, a_.capacity);
  }

  void run_task(std::int64_t task, int worker) const {
    const std::int64_t owner = task / splits_;
    const std::int64_t sequence = owner / a_.kv_heads;
    const std::int64_t kv_head = owner % a_.kv_heads;
    const Lengths lengths = a_.lengths(sequence);
    const RowPairs<T> cache = pairs_at(cache_[worker], a_.kv_len);
    for (std::int64_t key = 0; key < lengths.keys; ++key) {
      cache.scoring.load(key, a_.k_rows.at(sequence, kv_head, key));
      cache.values.load(key, a_.v_rows.at(sequence, kv_head, key));
    }
    const std::int64_t slot = splits_ == 1 ? worker : task;
    const RowPairs<T> sums = key_sums(slot);
    std::fill_n(sums.scoring.first, a_.capacity * pair_width_, 0);

    std::array<Query, kTileQueries> queries;
    for (std::int64_t tile = task % splits_; tile < tiles_; tile += splits_) {
      const std::int64_t first = tile * kTileQueries;
      const std::int64_t count = std::min(a_.queries * a_.group - first, kTileQueries);
      for (std::int64_t i = 0; i < count; ++i) {
        queries[i] = a_.query(sequence, kv_head * a_.group + (first + i) % a_.group,
                              (first + i) / a_.group, lengths);
      }
      run_tile(std::span(queries).first(count), cache, sums, worker);
    }
    for (std::int64_t key = 0; splits_ == 1 && key < a_.capacity; ++key)
      write_key(owner, key, slot);
  }

  void run_tile(std::span<const Query> queries, const RowPairs<T>& cache, const RowPairs<T>& sums,
                int worker) const {
    const std::int64_t count = std::ssize(queries);
    const KeyRange seen{queries.front().visible.begin, queries.back().visible.end};
    const std::int64_t keys = seen.end - seen.begin;
    const RowPairs<T> rows = load_rows(queries, worker);
    T* p = weights_[worker];
    T* ds = gradients_[worker];
    multiply_transposed(cache.scoring.from(seen.begin), keys, rows.scoring, count, p, worker);
    multiply_transposed(cache.values.from(seen.begin), keys, rows.values, count, ds, worker);
    differentiate(queries, seen, worker);

    add_product(sums.values.from(seen.begin), {p, keys, count}, rows.values);
    add_product(sums.scoring.from(seen.begin), {ds, keys, count}, rows.scoring);
    const Padded<T>& dq = rows.scoring;
    dq.clear(0, count);
    for (std::int64_t key = 0; key < keys; key += kCachedKeys) {
      add_product(dq, {ds + key * kStride, count, std::min(kCachedKeys, keys - key), 1, kStride},
                  cache.scoring.from(seen.begin + key));
    }
    scale(dq, count);
    for (std::int64_t i = 0; i < count; ++i) {
      write(dq[i], a_.out_rows.at(queries[i].batch, queries[i].head, queries[i].row), a_.depth);
    }
  }

  /// The scaled queries, and g.
  [[nodiscard]] RowPairs<T> load_rows(std::span<const Query> queries, int worker) const {
    const RowPairs<T> rows = pairs_at(rows_[worker], kTileQueries);
    for (std::int64_t i = 0; const Query& query : queries) {
      rows.scoring.load(i, a_.q_rows.at(query.batch, query.head, query.row));
      rows.values.load(i++, g_rows_.at(query.batch, query.head, query.row));
    }
    scale(rows.scoring, std::ssize(queries));
    return rows;
  }

  void scale(const Padded<T>& x, std::int64_t rows) const {
    row_kernels<T>().rescale(x.first, x.first, rows * x.stride(), static_cast<T>(a_.scale));
  }

  /// out [keys, count] = cache * rows'.
  void multiply_transposed(const Padded<T>& cache, std::int64_t keys, const Padded<T>& rows,
                           std::int64_t count, T* out, int worker) const {
    const std::int64_t columns = round_up(count, kPanelColumns);
    T* transposed = transposed_[worker];
    rows.clear(count, columns);
    move_kernels(sizeof(T)).transpose(transposed, kTileQueries, rows.first, rows.stride(), columns,
                                      rows.stride());
    multiply<T>({.rows = keys,
                 .columns = columns,
                 .depth = cache.width,
                 .a = cache.first,
                 .a_row_stride = cache.stride(),
                 .b = transposed,
                 .b_depth_stride = kTileQueries,
                 .c = out,
                 .c_row_stride = kStride});
  }

  /// From the two products to the weights, and the gradients of the first product.
  void differentiate(std::span<const Query> queries, KeyRange seen, int worker) const {
    const std::int64_t keys = seen.end - seen.begin;
    const std::int64_t columns = round_up(std::ssize(queries), kPanelColumns);
    const std::int64_t capped_end = a_.softcap != 0 ? keys * kStride : 0;
    T* scores = weights_[worker];
    T* gradients = gradients_[worker];
    T* capped = capped_[worker];
    for (std::int64_t at = 0; at < capped_end; at += kStride) {
      a_.cap(scores + at, columns);
      row_kernels<T>().rescale(scores + at, capped + at, columns, static_cast<T>(1 / a_.softcap));
    }
    a_.add_biases(queries, seen, scores, kStride, mask_row_[worker]);
    hide_outside_windows(queries, seen, scores, kStride);
    differentiate_softmax(scores, gradients, keys, columns, kStride);
    for (std::int64_t at = 0; at < capped_end; at += kStride) {
      for (std::int64_t i = at; i < at + columns; ++i) {
        gradients[i] *= gradients[i] == 0 ? 1 : 1 - capped[i] * capped[i];
      }
    }
  }

  /// Adds up the splits, whose sums begin at `slot`.
  void write_key(std::int64_t owner, std::int64_t key, std::int64_t slot) const {
    const auto write_part = [&](Padded<T> RowPairs<T>::* part, const HeadRows& out) {
      T* total = (key_sums(slot).*part)[key];
      for (std::int64_t split = 1; split < splits_; ++split) {
        const T* more = (key_sums(slot + split).*part)[key];
        for (std::int64_t d = 0; d < out.width(); ++d) total[d] += more[d];
      }
      write(total, out.at(owner / a_.kv_heads, owner % a_.kv_heads, key), out.width());
    };
    write_part(&RowPairs<T>::scoring, dk_rows_);
    write_part(&RowPairs<T>::values, dv_rows_);
  }

  AttentionOperands a_;
  HeadRows g_rows_;
  HeadRows dk_rows_;
  HeadRows dv_rows_;
  std::int64_t owners_ = a_.batch * a_.kv_heads;
  std::int64_t tiles_ = ceil_div(a_.queries * a_.group, kTileQueries);
  std::int64_t splits_;
  std::int64_t pair_width_ =
      round_up(a_.depth, kPanelColumns) + round_up(a_.value_depth, kPanelColumns);
  T* key_sums_ =
      reserve<T>((splits_ == 1 ? threads() : owners_ * splits_) * a_.capacity * pair_width_);
  PerWorker<T> cache_ = reserve_per_worker<T>(a_.kv_len * pair_width_);
  PerWorker<T> rows_ = reserve_per_worker<T>(kTileQueries * pair_width_);
  PerWorker<T> transposed_ = reserve_per_worker<T>(kTileQueries * pair_width_);
  PerWorker<T> weights_ = reserve_per_worker<T>(a_.kv_len * kStride);
  PerWorker<T> gradients_ = reserve_per_worker<T>(a_.kv_len * kStride);
  PerWorker<T> capped_ = reserve_per_worker<T>(a_.softcap != 0 ? a_.kv_len * kStride : 0);
  PerWorker<T> mask_row_ = reserve_per_worker<T>(a_.kv_len);
};

}  // namespace

void add_attention_backward(Table& table) {
  for (const char* op : ops::kAttentionBackwardNames) {
    add_float_rows<AttentionBackward>(table, exacting_row(op, "tiled"), false);
    Kernel split = exacting_row(op, "split");
    split.guarantee = experimental::Guarantee{.precision = Precision::strict};
    split.efficiency.compute = 1.1;
    add_float_rows<AttentionBackward>(table, split, true);
  }
}

}  // namespace stoker::cpu
