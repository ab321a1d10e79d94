// Attention in tiles, with a running softmax.
//
// Everything is transposed so that a query has a vector lane of its own: scores are K times Q', and
// the output is V' times the weights. Maxima and sums then need no shuffles. Tiles of keys begin at
// fixed positions and a hidden key changes nothing, so a query's bits do not depend on its tile.
#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/attention/operands.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/simd/attention.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/rows.hpp"

namespace stoker::cpu {
namespace {

constexpr std::int64_t kTileQueries = 64;
constexpr std::int64_t kTileKeys = 96;
/// An odd number of cache lines, so that a column's entries spread over all cache sets.
constexpr std::int64_t kStride = kTileQueries + 16;

template <class T>
struct TileMemory {
  T* queries;  ///< [D, kStride]
  T* sums;     ///< [Dv, kStride]
  T* scores;   ///< [kTileKeys, kStride]
  T* rows;     ///< A tile of keys or of values, or one row of anything.
};

/// Up to 64 queries that share a key head: all the group's heads for one row, then the next row.
template <class T>
class QueryTile {
 public:
  QueryTile(const AttentionOperands& operands, const TileMemory<T>& memory, std::int64_t sequence,
            std::int64_t kv_head, std::int64_t first)
      : operands_(operands),
        memory_(memory),
        sequence_(sequence),
        kv_head_(kv_head),
        count_(std::min(kTileQueries, operands.queries * operands.group - first)),
        columns_(round_up(count_, kPanelColumns)) {
    const std::int64_t live = operands.live_keys(sequence);
    for (std::int64_t i = 0; i < count_; ++i) {
      const std::int64_t head = kv_head * operands.group + (first + i) % operands.group;
      queries_[i] = operands.query(sequence, head, (first + i) / operands.group, live);
    }
  }

  void run() {
    load_queries();
    const KeyRange seen{queries_[0].visible.begin, queries_[count_ - 1].visible.end};
    for (std::int64_t key = seen.begin; key < seen.end;) {
      const KeyRange keys{key, std::min(round_up(key + 1, kTileKeys), seen.end)};
      score(keys);
      add_values(keys);
      key = keys.end;
    }
    write_results();
  }

 private:
  void load_queries() {
    const auto scale = static_cast<T>(operands_.scale);
    const std::int64_t depth = operands_.depth;
    if (count_ < columns_) std::fill_n(memory_.queries, depth * kStride, 0);
    for (std::int64_t i = 0; i < count_; ++i) {
      const T* q = read(operands_.q_rows.at(sequence_, queries_[i].head, queries_[i].row), depth,
                        memory_.rows);
      for (std::int64_t d = 0; d < depth; ++d) memory_.queries[d * kStride + i] = q[d] * scale;
    }
    std::fill_n(memory_.sums, operands_.value_depth * kStride, 0);
    maximum_.fill(kHidden<T>);
    total_.fill(0);
  }

  void score(KeyRange keys) {
    const std::int64_t count = keys.end - keys.begin;
    operands_.k_rows.copy(sequence_, kv_head_, keys.begin, count, memory_.rows);
    multiply<T>({.rows = count,
                 .columns = columns_,
                 .depth = operands_.depth,
                 .a = memory_.rows,
                 .a_row_stride = operands_.depth,
                 .b = memory_.queries,
                 .b_depth_stride = kStride,
                 .c = memory_.scores,
                 .c_row_stride = kStride});
    for (std::int64_t key = 0; key < count; ++key) {
      operands_.cap(memory_.scores + key * kStride, columns_);
    }
    for (std::int64_t i = 0; i < count_; ++i) {
      operands_.add_slope(queries_[i], keys, memory_.scores + i, kStride);
      operands_.add_mask(queries_[i], keys, memory_.scores + i, kStride, memory_.rows);
    }
    if (crosses_window(keys)) hide_outside_window(keys);
  }

  [[nodiscard]] bool crosses_window(KeyRange keys) const {
    return keys.begin < queries_[count_ - 1].visible.begin || keys.end > queries_[0].visible.end;
  }

  /// The queries that see a key are consecutive, and move on with the key.
  void hide_outside_window(KeyRange keys) {
    std::int64_t first = 0;
    std::int64_t last = 0;
    for (std::int64_t key = keys.begin; key < keys.end; ++key) {
      while (first < count_ && queries_[first].visible.end <= key) ++first;
      while (last < count_ && queries_[last].visible.begin <= key) ++last;
      T* scores = memory_.scores + (key - keys.begin) * kStride;
      std::fill(scores, scores + first, kHidden<T>);
      std::fill(scores + last, scores + count_, kHidden<T>);
    }
  }

  void add_values(KeyRange keys) {
    const std::int64_t count = keys.end - keys.begin;
    const std::int64_t depth = operands_.value_depth;
    operands_.v_rows.copy(sequence_, kv_head_, keys.begin, count, memory_.rows);
    if ((operands_.mask.defined() || crosses_window(keys)) &&
        !std::isfinite(row_kernels<T>().sum(memory_.rows, count * depth, 0))) {
      add_non_finite_values(count);
    }
    absorb<T>({columns_, kStride, maximum_.data(), total_.data(), memory_.sums, depth},
              memory_.scores, count);
    multiply<T>({.rows = depth,
                 .columns = columns_,
                 .depth = count,
                 .a = memory_.rows,
                 .a_row_stride = 1,
                 .a_depth_stride = depth,
                 .b = memory_.scores,
                 .b_depth_stride = kStride,
                 .c = memory_.sums,
                 .c_row_stride = kStride,
                 .accumulate = true});
  }

  /// A hidden key's weight is 0, and 0 times NaN or infinity is NaN. So such values are taken out
  /// of the product, and go straight to the queries that see them: any weight leaves them the same.
  void add_non_finite_values(std::int64_t count) {
    for (std::int64_t key = 0; key < count; ++key) {
      for (std::int64_t d = 0; d < operands_.value_depth; ++d) {
        T& value = memory_.rows[key * operands_.value_depth + d];
        if (std::isfinite(value)) continue;
        for (std::int64_t i = 0; i < count_; ++i) {
          if (memory_.scores[key * kStride + i] != kHidden<T>) {
            memory_.sums[d * kStride + i] += value;
          }
        }
        value = 0;
      }
    }
  }

  void write_results() {
    const std::int64_t depth = operands_.value_depth;
    for (std::int64_t i = 0; i < count_; ++i) {
      const Line out = operands_.out_rows.at(sequence_, queries_[i].head, queries_[i].row);
      T* y = staging_for(out, memory_.rows);
      const T scale = total_[i] == 0 ? 0 : 1 / total_[i];
      for (std::int64_t d = 0; d < depth; ++d) y[d] = memory_.sums[d * kStride + i] * scale;
      write(y, out, depth);
    }
  }

  const AttentionOperands& operands_;
  TileMemory<T> memory_;
  std::int64_t sequence_;
  std::int64_t kv_head_;
  std::int64_t count_;
  std::int64_t columns_;
  std::array<Query, kTileQueries> queries_;
  std::array<T, kTileQueries> maximum_;
  std::array<T, kTileQueries> total_;
};

template <class T>
class TiledAttention : public Job {
 public:
  explicit TiledAttention(const Call& call) : Job(call), operands_(call) {}

  void run() const {
    const std::int64_t tiles = ceil_div(operands_.queries * operands_.group, kTileQueries);
    const auto run_tile = [&](std::int64_t task, int worker) {
      const std::int64_t sequence = task / tiles / operands_.kv_heads;
      const std::int64_t kv_head = task / tiles % operands_.kv_heads;
      // Under a causal mask the last tiles are the longest, so they start first.
      const std::int64_t first = (tiles - 1 - task % tiles) * kTileQueries;
      const TileMemory<T> memory{queries_[worker], sums_[worker], scores_[worker], rows_[worker]};
      QueryTile<T>(operands_, memory, sequence, kv_head, first).run();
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
};

}  // namespace

void add_tiled_attention(Table& table) {
  add_float_rows<TiledAttention>(table, exacting_row("attention", "tiled"));
}

}  // namespace stoker::cpu
