// Attention in tiles, with a running softmax.
//
// Everything is transposed so that a query has a vector lane of its own: scores are K times Q', and
// the output is V' times the weights. Maxima and sums then need no shuffles. Tiles of keys begin at
// fixed positions and a hidden key changes nothing, so a query's bits do not depend on its tile.
//
// A few queries would leave most lanes empty, so their products give the lanes to the keys and to
// the values' columns instead. Each result is still the same chain of multiply-adds.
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
#include "backends/cpu/simd/target.hpp"

namespace stoker::cpu {
namespace {

constexpr std::int64_t kTileQueries = 64;
constexpr std::int64_t kTileKeys = 96;
/// An odd number of cache lines, so that a column's entries spread over all cache sets.
constexpr std::int64_t kStride = kTileQueries + 16;
constexpr std::int64_t kFewQueries = 8;

template <class T>
struct TileMemory {
  T* queries;       ///< [D, kStride]
  T* sums;          ///< [Dv, kStride], or for a few queries [kFewQueries, Dv]
  T* scores;        ///< [kTileKeys, kStride]
  T* rows;          ///< A tile of keys, values, queries or results.
  T* turned;        ///< For a few queries: [kFewQueries + D, kTileKeys], their scores and then K'.
  Bf16Pair* pairs;  ///< The weights and then the values, if products take them in pairs.
};

/// Up to 64 queries that share a key head: all the group's heads for one row, then the next row.
/// Products take floats, doubles or pairs of bf16.
template <class Operand>
class QueryTile {
  using T = SumOf<Operand>;
  static constexpr bool kPaired = std::is_same_v<Operand, Bf16Pair>;

 public:
  QueryTile(const AttentionOperands& operands, const TileMemory<T>& memory, std::int64_t sequence,
            std::int64_t kv_head, std::int64_t first)
      : operands_(operands),
        memory_(memory),
        sequence_(sequence),
        kv_head_(kv_head),
        first_(first),
        lengths_(operands.lengths(sequence)),
        count_(rows_below(lengths_.queries)),
        columns_(round_up(count_, kPanelColumns)),
        few_(!kPaired && count_ <= kFewQueries && operands.value_depth % kPanelColumns == 0) {
    for (std::int64_t i = 0; i < count_; ++i) {
      queries_[i] = operands.query(sequence, head_of(i), row_of(i), lengths_);
    }
  }

  void run() {
    clear_unused_rows();
    if (count_ == 0) return;
    load_queries();
    const KeyRange seen{queries_[0].visible.begin, queries_[count_ - 1].visible.end};
    for (std::int64_t key = seen.begin; key < seen.end;) {
      const KeyRange keys{key, std::min(round_up(key + 1, kTileKeys), seen.end)};
      score(keys);
      for (std::int64_t i = 0; keys.end == seen.end && i < count_; ++i) {
        operands_.out_rows.prefetch(sequence_, queries_[i].head, queries_[i].row);
      }
      add_values(keys);
      key = keys.end;
    }
    write_results();
  }

 private:
  [[nodiscard]] std::int64_t head_of(std::int64_t i) const {
    return kv_head_ * operands_.group + (first_ + i) % operands_.group;
  }
  [[nodiscard]] std::int64_t row_of(std::int64_t i) const { return (first_ + i) / operands_.group; }
  /// How many of the tile's queries lie in the first `rows` rows.
  [[nodiscard]] std::int64_t rows_below(std::int64_t rows) const {
    return std::clamp<std::int64_t>(rows * operands_.group - first_, 0, kTileQueries);
  }

  [[nodiscard]] T& sum_of(std::int64_t query, std::int64_t d) const {
    return memory_.sums[few_ ? query * operands_.value_depth + d : d * kStride + query];
  }

  void clear_unused_rows() const {
    for (std::int64_t i = count_; i < rows_below(operands_.queries); ++i) {
      std::fill_n(memory_.rows, operands_.value_depth, 0);
      write(memory_.rows, operands_.out_rows.at(sequence_, head_of(i), row_of(i)),
            operands_.value_depth);
    }
  }

  /// The tile's rows, as operands of type U.
  template <class U>
  [[nodiscard]] Line buffer() const {
    const DType dtype = std::is_same_v<U, Bf16Pair> ? DType::bf16 : dtype_of<T>();
    return {reinterpret_cast<std::byte*>(memory_.rows), dtype};
  }

  /// A dense matrix of the cache's rows: where they lie if they are one, and else in the buffer.
  template <class U>
  [[nodiscard]] const U* gather(const HeadRows& cache, KeyRange keys) const {
    const Line to = buffer<U>();
    if (!operands_.is_paged() && cache.is_dense()) {
      const Line first = cache.at(sequence_, kv_head_, keys.begin);
      const bool aligned = reinterpret_cast<std::uintptr_t>(first.data) % sizeof(U) == 0;
      if (first.dtype == to.dtype && aligned) return first.as<U>();
    }
    operands_.for_each_run(sequence_, keys, [&](const KeyRun& run, std::int64_t done) {
      cache.copy(run.outer, kv_head_, run.row, run.count, to.from(done * cache.width()));
    });
    return to.as<U>();
  }

  /// In operands.
  [[nodiscard]] std::int64_t depth() const {
    return kPaired ? operands_.depth / 2 : operands_.depth;
  }

  void load_queries() {
    // The rows lie far apart, and would each wait for memory in turn.
    for (const Query& query : std::span(queries_).first(count_)) {
      operands_.q_rows.prefetch(sequence_, query.head, query.row);
    }
    const Line rows = buffer<Operand>();
    for (std::int64_t i = 0; i < count_; ++i) {
      convert(operands_.q_rows.at(sequence_, queries_[i].head, queries_[i].row),
              rows.from(i * operands_.depth), operands_.depth);
    }
    if constexpr (!kPaired) {
      row_kernels<T>().rescale(memory_.rows, memory_.rows, count_ * depth(),
                               static_cast<T>(operands_.scale));
    }
    if (count_ < columns_ && !few_) std::fill_n(memory_.queries, depth() * kStride, 0);
    move_kernels(sizeof(T)).transpose(memory_.queries, kStride, memory_.rows, depth(), count_,
                                      depth());
    std::fill_n(memory_.sums, operands_.value_depth * (few_ ? count_ : kStride), 0);
    maximum_.fill(kHidden<T>);
    total_.fill(0);
  }

  void multiply_few(const T* keys, std::int64_t count) const {
    const auto transpose = move_kernels(sizeof(T)).transpose;
    T* turned_keys = memory_.turned + kFewQueries * kTileKeys;
    transpose(turned_keys, kTileKeys, keys, depth(), count, depth());
    multiply<T>({.rows = count_,
                 .columns = round_up(count, kPanelColumns),
                 .depth = depth(),
                 .a = memory_.queries,
                 .a_row_stride = 1,
                 .a_depth_stride = kStride,
                 .b = turned_keys,
                 .b_depth_stride = kTileKeys,
                 .c = memory_.turned,
                 .c_row_stride = kTileKeys});
    for (std::int64_t key = 0; key < count; ++key) {
      T* scores = memory_.scores + key * kStride;
      std::fill_n(scores, kPanelColumns, 0);
      for (std::int64_t i = 0; i < count_; ++i) scores[i] = memory_.turned[i * kTileKeys + key];
    }
  }

  void multiply_many(const Operand* keys, std::int64_t count) const {
    multiply<Operand>({.rows = count,
                       .columns = columns_,
                       .depth = depth(),
                       .a = keys,
                       .a_row_stride = depth(),
                       .b = reinterpret_cast<const Operand*>(memory_.queries),
                       .b_depth_stride = kStride,
                       .c = memory_.scores,
                       .c_row_stride = kStride});
  }

  void score(KeyRange keys) {
    const std::int64_t count = keys.end - keys.begin;
    if (few_) {
      multiply_few(gather<T>(operands_.k_rows, keys), count);
    } else {
      multiply_many(gather<Operand>(operands_.k_rows, keys), count);
    }
    // Scaling bf16 queries would round them.
    if constexpr (kPaired)
      scale_rows(memory_.scores, count, columns_, kStride, static_cast<T>(operands_.scale));
    for (std::int64_t key = 0; operands_.softcap != 0 && key < count; ++key) {
      operands_.cap(memory_.scores + key * kStride, columns_);
    }
    const auto live = std::span(queries_).first(count_);
    operands_.add_biases(live, keys, memory_.scores, kStride, memory_.rows);
    if (crosses_window(keys)) hide_outside_windows(live, keys, memory_.scores, kStride);
  }

  [[nodiscard]] bool crosses_window(KeyRange keys) const {
    return keys.begin < queries_[count_ - 1].visible.begin || keys.end > queries_[0].visible.end;
  }

  void add_values(KeyRange keys) {
    const std::int64_t count = keys.end - keys.begin;
    const std::int64_t depth = operands_.value_depth;
    const T* values = gather<T>(operands_.v_rows, keys);
    if ((operands_.mask.defined() || crosses_window(keys)) &&
        !std::isfinite(row_kernels<T>().sum(values, count * depth, 0))) {
      values = add_non_finite_values(values, count);
    }
    if (few_) {
      add_to_few(values, count);
      return;
    }
    absorb<T>({columns_, kStride, maximum_.data(), total_.data(), memory_.sums, depth},
              memory_.scores, count);
    if constexpr (kPaired) {
      Bf16Pair* paired_values = memory_.pairs + kTileKeys / 2 * kStride;
      pair_rows(memory_.scores, count, columns_, kStride, memory_.pairs);
      pair_rows(values, count, depth, depth, paired_values);
      add_product(paired_values, memory_.pairs, ceil_div(count, 2));
    } else {
      add_product(values, memory_.scores, count);
    }
  }

  void add_to_few(const T* values, std::int64_t count) {
    const std::int64_t depth = operands_.value_depth;
    // A row of ones stands in for the sums, and comes back as what they are to be scaled by.
    std::array<T, kPanelColumns> decay;
    decay.fill(1);
    absorb<T>({columns_, kStride, maximum_.data(), total_.data(), decay.data(), 1}, memory_.scores,
              count);
    for (std::int64_t i = 0; i < count_; ++i) {
      for (T& sum : std::span(&sum_of(i, 0), depth)) sum *= decay[i];
    }
    multiply<T>({.rows = count_,
                 .columns = depth,
                 .depth = count,
                 .a = memory_.scores,
                 .a_row_stride = 1,
                 .a_depth_stride = kStride,
                 .b = values,
                 .b_depth_stride = depth,
                 .c = memory_.sums,
                 .c_row_stride = depth,
                 .accumulate = true});
  }

  void add_product(const Operand* values, const Operand* weights, std::int64_t steps) const {
    multiply<Operand>({.rows = operands_.value_depth,
                       .columns = columns_,
                       .depth = steps,
                       .a = values,
                       .a_row_stride = 1,
                       .a_depth_stride = operands_.value_depth,
                       .b = weights,
                       .b_depth_stride = kStride,
                       .c = memory_.sums,
                       .c_row_stride = kStride,
                       .accumulate = true});
  }

  /// A hidden key's weight is 0, and 0 times NaN or infinity is NaN. So such values are taken out
  /// of the product, and go straight to the queries that see them: any weight leaves them the same.
  /// Returns the values that are left.
  const T* add_non_finite_values(const T* values, std::int64_t count) {
    for (std::int64_t key = 0; key < count; ++key) {
      for (std::int64_t d = 0; d < operands_.value_depth; ++d) {
        const T value = values[key * operands_.value_depth + d];
        memory_.rows[key * operands_.value_depth + d] = std::isfinite(value) ? value : 0;
        if (std::isfinite(value)) continue;
        for (std::int64_t i = 0; i < count_; ++i) {
          if (memory_.scores[key * kStride + i] != kHidden<T>) sum_of(i, d) += value;
        }
      }
    }
    return memory_.rows;
  }

  void write_results() {
    const std::int64_t depth = operands_.value_depth;
    T* sums = few_ ? memory_.sums : memory_.rows;
    if (!few_) move_kernels(sizeof(T)).transpose(sums, depth, memory_.sums, kStride, depth, count_);
    for (std::int64_t i = 0; i < count_; ++i, sums += depth) {
      const Line out = operands_.out_rows.at(sequence_, queries_[i].head, queries_[i].row);
      T* y = staging_for(out, sums);
      row_kernels<T>().rescale(sums, y, depth, total_[i] == 0 ? 0 : 1 / total_[i]);
      write(y, out, depth);
      operands_.write_lse(queries_[i], maximum_[i], total_[i]);
    }
  }

  const AttentionOperands& operands_;
  TileMemory<T> memory_;
  std::int64_t sequence_;
  std::int64_t kv_head_;
  std::int64_t first_;
  Lengths lengths_;
  std::int64_t count_;  ///< Of the live queries.
  std::int64_t columns_;
  bool few_;
  std::array<Query, kTileQueries> queries_;
  std::array<T, kTileQueries> maximum_;
  std::array<T, kTileQueries> total_;
};

template <class Operand>
class TiledAttention : public Job {
  using T = SumOf<Operand>;

 public:
  explicit TiledAttention(const Call& call) : Job(call), operands_(call) {}

  void run() const {
    const std::int64_t tiles = ceil_div(operands_.queries * operands_.group, kTileQueries);
    const auto run_tile = [&](std::int64_t task, int worker) {
      const std::int64_t sequence = task / tiles / operands_.kv_heads;
      const std::int64_t kv_head = task / tiles % operands_.kv_heads;
      // Under a causal mask the last tiles are the longest, so they start first.
      const std::int64_t first = (tiles - 1 - task % tiles) * kTileQueries;
      const TileMemory<T> memory{queries_[worker], sums_[worker],   scores_[worker],
                                 rows_[worker],    turned_[worker], pairs_[worker]};
      QueryTile<Operand>(operands_, memory, sequence, kv_head, first).run();
    };
    parallel_for_each(threads(), operands_.batch * operands_.kv_heads * tiles,
                      grain_for(operands_.capacity * widest_ * 8), run_tile);
  }

 private:
  AttentionOperands operands_;
  std::int64_t widest_ = std::max({operands_.depth, operands_.value_depth, std::int64_t{1}});
  PerWorker<T> queries_ = reserve_per_worker<T>(operands_.depth * kStride);
  PerWorker<T> sums_ = reserve_per_worker<T>(operands_.value_depth * kStride);
  PerWorker<T> scores_ = reserve_per_worker<T>(kTileKeys * kStride);
  PerWorker<T> rows_ = reserve_per_worker<T>(kTileKeys * widest_);
  PerWorker<T> turned_ = reserve_per_worker<T>((kFewQueries + operands_.depth) * kTileKeys);
  PerWorker<Bf16Pair> pairs_ = reserve_per_worker<Bf16Pair>(
      std::is_same_v<Operand, Bf16Pair> ? kTileKeys / 2 * (kStride + operands_.value_depth) : 0);
};

Kernel bf16_dot_row(const char* op) {
  Kernel row = with_job<TiledAttention<Bf16Pair>>(exacting_row(op, "tiled_bf16"));
  // Weights are rounded to bf16, in pairs that begin where the tile's keys do.
  row.guarantee = experimental::Guarantee{};
  row.efficiency.compute = has_fast_bf16_dot() ? 1.6 : 0.7;
  row.supports = [](const Call& call) -> experimental::Decline {
    const ops::AttentionCall attention(call);
    if (active_target() < Target::avx512_dot) return "the CPU has no bf16 dot product";
    if (attention.queries == 1) return "one query a head is bound by memory";
    return attention.depth % 2 == 0 ? nullptr : "it takes an even head size";
  };
  return row;
}

}  // namespace

void add_tiled_attention(Table& table) {
  for (const char* op : ops::kAttentionNames) {
    add_float_rows<TiledAttention>(table, exacting_row(op, "tiled"));
    add_rows(table, bf16_dot_row(op), [](const Signature& dtypes) {
      return dtypes[0] == DType::bf16 && dtypes[1] == DType::bf16;
    });
  }
}

}  // namespace stoker::cpu
