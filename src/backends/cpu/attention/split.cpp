// Attention for one query a head, as in decoding. The keys are split among tasks, each of which
// reads its keys and values once for all the heads that share them, and the parts are merged.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/attention/operands.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/simd/gemv.hpp"
#include "backends/cpu/simd/rows.hpp"

namespace stoker::cpu {
namespace {

class SplitAttention : public Job {
 public:
  explicit SplitAttention(const Call& call) : Job(call), operands_(call) {}

  static experimental::Decline supports(const Call& call) {
    const ops::AttentionCall attention(call);
    if (attention.queries != 1) return "it takes one query a head";
    if (attention.mask.defined()) return "it takes no mask";
    if (!has_dense_rows(attention.k) || !has_dense_rows(attention.v)) {
      return "it takes a cache with dense rows";
    }
    const bool whole_vectors =
        attention.depth > 0 && attention.depth % 16 == 0 && attention.value_depth % 16 == 0;
    return whole_vectors ? nullptr : "it takes head sizes that are multiples of 16";
  }

  void run() const {
    std::int64_t longest = 0;
    for (std::int64_t sequence = 0; sequence < operands_.batch; ++sequence) {
      const KeyRange keys = query_of(sequence, 0).visible;
      longest = std::max(longest, keys.end - keys.begin);
    }
    const std::int64_t parts = ceil_div(longest, kPartKeys);
    const std::int64_t groups = operands_.batch * operands_.kv_heads;
    const std::int64_t part_cost =
        std::min(longest, kPartKeys) * operands_.group * (operands_.depth + operands_.value_depth);
    parallel_for_each(
        threads(), groups * parts, grain_for(part_cost),
        [&](std::int64_t task, int worker) { attend(task / parts, task % parts, worker); });
    parallel_for_each(threads(), groups * operands_.group, grain_for(parts * operands_.value_depth),
                      [&](std::int64_t head, int worker) { merge(head, parts, merged_[worker]); });
  }

 private:
  static constexpr std::int64_t kPartKeys = 256;

  /// One head's softmax over one part of the keys.
  struct Partial {
    float maximum;
    float total;
  };

  [[nodiscard]] Query query_of(std::int64_t sequence, std::int64_t head) const {
    return operands_.query(sequence, head, 0, operands_.live_keys(sequence));
  }

  /// `head` counts through all sequences.
  [[nodiscard]] std::int64_t slot(std::int64_t head, std::int64_t part) const {
    return part * operands_.batch * operands_.heads + head;
  }

  void attend(std::int64_t group, std::int64_t part, int worker) const {
    const std::int64_t kv_head = group % operands_.kv_heads;
    Query query = query_of(group / operands_.kv_heads, kv_head * operands_.group);
    const std::int64_t begin = std::min(query.visible.begin + part * kPartKeys, query.visible.end);
    const KeyRange keys{begin, std::min(begin + kPartKeys, query.visible.end)};
    const std::int64_t count = keys.end - keys.begin;
    const std::int64_t first_slot = slot(group * operands_.group, part);

    score(query, kv_head, keys, worker);
    for (std::int64_t i = 0; i < operands_.group; ++i, ++query.head) {
      float* scores = scores_[worker] + i * kPartKeys;
      operands_.cap(scores, count);
      operands_.add_slope(query, keys, scores, 1);
      const float maximum = row_kernels_.maximum(scores, count);
      const float origin = maximum == kHidden<float> ? 0 : maximum;
      partials_[first_slot + i] = {maximum,
                                   row_kernels_.exponentiate(scores, scores, count, origin)};
    }
    float* sums = sums_ + first_slot * operands_.value_depth;
    std::fill_n(sums, operands_.group * operands_.value_depth, 0);
    kernels_.sum_rows(rows_of(operands_.v_rows, query.batch, kv_head, keys), operands_.group,
                      scores_[worker], kPartKeys, sums);
  }

  /// For the group of heads that begins with that of `first`.
  void score(const Query& first, std::int64_t kv_head, KeyRange keys, int worker) const {
    const std::int64_t depth = operands_.depth;
    float* queries = queries_[worker];
    for (std::int64_t i = 0; i < operands_.group; ++i) {
      convert(operands_.q_rows.at(first.batch, first.head + i, 0), Line::over(queries + i * depth),
              depth);
    }
    row_kernels_.rescale(queries, queries, operands_.group * depth,
                         static_cast<float>(operands_.scale));
    kernels_.dot_rows(rows_of(operands_.k_rows, first.batch, kv_head, keys), operands_.group,
                      queries, scores_[worker], kPartKeys);
  }

  static StoredRows rows_of(const HeadRows& cache, std::int64_t sequence, std::int64_t kv_head,
                            KeyRange keys) {
    return {cache.at(sequence, kv_head, keys.begin).data, cache.row_stride(), keys.end - keys.begin,
            cache.width()};
  }

  void merge(std::int64_t head, std::int64_t parts, float* y) const {
    const std::int64_t depth = operands_.value_depth;
    float maximum = std::numeric_limits<float>::lowest();
    for (std::int64_t part = 0; part < parts; ++part) {
      maximum = std::max(maximum, partials_[slot(head, part)].maximum);
    }
    float total = 0;
    std::fill_n(y, depth, 0);
    for (std::int64_t part = 0; part < parts; ++part) {
      const Partial& partial = partials_[slot(head, part)];
      const float weight = std::exp(partial.maximum - maximum);
      total += weight * partial.total;
      row_kernels_.normalize(sums_ + slot(head, part) * depth, y, depth, 0, weight, nullptr, y);
    }
    row_kernels_.rescale(y, y, depth, total == 0 ? 0 : 1 / total);
    write(y, operands_.out_rows.at(head / operands_.heads, head % operands_.heads, 0), depth);
  }

  AttentionOperands operands_;
  const GemvKernels& kernels_ = gemv_kernels(operands_.k.dtype());
  const RowKernels<float>& row_kernels_ = row_kernels<float>();
  std::int64_t slots_ = slot(0, ceil_div(operands_.capacity, kPartKeys));
  Partial* partials_ = reserve<Partial>(slots_);
  float* sums_ = reserve<float>(slots_ * operands_.value_depth);
  PerWorker<float> queries_ = reserve_per_worker<float>(operands_.group * operands_.depth);
  PerWorker<float> scores_ = reserve_per_worker<float>(operands_.group * kPartKeys);
  PerWorker<float> merged_ = reserve_per_worker<float>(operands_.value_depth);
};

}  // namespace

void add_split_attention(Table& table) {
  Kernel row = with_job<SplitAttention>(exacting_row("attention", "split"));
  row.guarantee->batch_invariant = false;  // Its sums run in another order than a prefill's.
  row.efficiency = {.compute = 1.05, .memory = 1.05};
  row.supports = SplitAttention::supports;
  add_rows(table, row, computes_in<float>);
}

}  // namespace stoker::cpu
