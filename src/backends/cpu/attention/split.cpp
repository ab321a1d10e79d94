// Attention for one query a head, as in decoding. The keys are split among tasks, each of which
// reads its keys and values once for all the heads that share them, and the parts are merged.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/attention/operands.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/simd/attention.hpp"
#include "backends/cpu/simd/rows.hpp"

namespace stoker::cpu {
namespace {

constexpr std::int64_t kPartKeys = 512;
/// An odd number of cache lines, so that the heads' scores spread over all cache sets.
constexpr std::int64_t kStride = kPartKeys + 16;
/// How far ahead the cache is prefetched.
constexpr std::int64_t kBytesAhead = 16384;
constexpr std::int64_t kMostTokensAhead = 128;
constexpr std::int64_t kDeepestHead = 512;

class SplitAttention : public Job {
 public:
  explicit SplitAttention(const Call& call) : Job(call), operands_(call) {}

  static experimental::Decline supports(const Call& call) {
    const ops::AttentionCall attention(call);
    if (attention.queries != 1) return "it takes one query a head";
    if (std::max(attention.depth, attention.value_depth) > kDeepestHead)
      return "the head size is above 512";
    const bool dense = has_dense_rows(attention.k) && has_dense_rows(attention.v);
    return dense ? nullptr : "it takes a cache with dense rows";
  }

  void run() const {
    std::int64_t longest = 0;
    for (std::int64_t sequence = 0; sequence < operands_.batch; ++sequence) {
      const KeyRange keys = query_of(sequence, 0).visible;
      longest = std::max(longest, keys.end - keys.begin);
    }
    const std::int64_t parts = ceil_div(longest, kPartKeys);
    const std::int64_t span = heads_together(parts);
    const std::int64_t spans = operands_.kv_heads / span;
    const auto run_task = [&](std::int64_t task, int worker) {
      attend({task / parts / spans, task / parts % spans * span, span, task % parts}, worker);
    };
    const std::int64_t part_cost = std::min(longest, kPartKeys) * span * operands_.group *
                                   (operands_.depth + operands_.value_depth);
    parallel_for_each(threads(), operands_.batch * spans * parts, grain_for(part_cost), run_task);
    parallel_for_each(threads(), operands_.batch * operands_.heads,
                      grain_for(parts * operands_.value_depth),
                      [&](std::int64_t head, int worker) { merge(head, parts, merged_[worker]); });
  }

 private:
  /// One head's softmax over one part of the keys.
  struct Partial {
    float maximum;
    float total;
  };
  struct Task {
    std::int64_t sequence;
    std::int64_t kv_head;
    std::int64_t span;  ///< Of key heads.
    std::int64_t part;
  };
  /// In the order of their use: a part's keys, its values, and the next part's first keys.
  using TokenList = std::array<const std::byte*, 2 * kPartKeys + kMostTokensAhead>;

  /// Where a token's heads lie side by side, a task takes as many as leave work for all threads.
  [[nodiscard]] std::int64_t heads_together(std::int64_t parts) const {
    const HeadRows& keys = operands_.k_rows;
    std::int64_t span = keys.head_stride() < keys.row_stride() ? widest_span_ : 1;
    while (span > 1 && (operands_.kv_heads % span != 0 ||
                        operands_.batch * parts * operands_.kv_heads < 4 * span * threads())) {
      --span;
    }
    return span;
  }

  [[nodiscard]] Query query_of(std::int64_t sequence, std::int64_t head) const {
    const Lengths lengths = operands_.lengths(sequence);
    Query query = operands_.query(sequence, head, 0, lengths);
    if (lengths.queries == 0) query.visible = {0, 0};
    return query;
  }

  /// `head` counts through all sequences.
  [[nodiscard]] std::int64_t slot(std::int64_t head, std::int64_t part) const {
    return part * operands_.batch * operands_.heads + head;
  }

  void attend(const Task& task, int worker) const {
    const std::int64_t heads = task.span * operands_.group;
    Query query = query_of(task.sequence, task.kv_head * operands_.group);
    const std::int64_t begin =
        std::min(query.visible.begin + task.part * kPartKeys, query.visible.end);
    const KeyRange keys{begin, std::min(begin + kPartKeys, query.visible.end)};
    const std::int64_t count = keys.end - keys.begin;
    const std::int64_t first_slot = slot(task.sequence * operands_.heads + query.head, task.part);
    const std::int64_t ahead = std::clamp<std::int64_t>(
        kBytesAhead / std::max<std::int64_t>(task.span * operands_.depth * element_bytes_, 1), 4,
        kMostTokensAhead);
    TokenList tokens;
    list_tokens(operands_.k_rows, task, keys, tokens.data());
    list_tokens(operands_.v_rows, task, keys, &tokens[count]);
    std::fill_n(&tokens[2 * count], ahead, operands_.k_rows.at(0, 0, 0).data);
    list_tokens(operands_.k_rows, task, {keys.end, std::min(keys.end + ahead, query.visible.end)},
                &tokens[2 * count]);
    const auto rows_of = [&](const HeadRows& cache, std::int64_t first) -> CacheRows {
      return {&tokens[first],      count,          ahead, cache.width(), task.span,
              cache.head_stride(), operands_.group};
    };

    float* scores = scores_[worker];
    float* weights = weights_[worker];
    kernels_.score(rows_of(operands_.k_rows, 0), scaled_queries(query, heads, queries_[worker]),
                   scores, kStride);
    for (std::int64_t i = 0; i < heads; ++i, ++query.head) {
      partials_[first_slot + i] = weigh(query, keys, scores + i * kStride, weights + i * kStride);
    }
    const CacheRows values = rows_of(operands_.v_rows, count);
    float* sums = sums_ + first_slot * values.width;
    kernels_.sum(values, weights, kStride, sums);
    for (std::int64_t i = 0; i < heads; ++i, sums += values.width) {
      if (std::isfinite(row_kernels_.sum(sums, values.width, 0))) continue;
      sum_visible(values, i, scores + i * kStride, weights + i * kStride, sums);
    }
  }

  void list_tokens(const HeadRows& cache, const Task& task, KeyRange keys,
                   const std::byte** list) const {
    const std::int64_t step = cache.row_stride() * element_bytes_;
    operands_.for_each_run(task.sequence, keys, [&](const KeyRun& run, std::int64_t done) {
      const std::byte* row = cache.at(run.outer, task.kv_head, run.row).data;
      for (std::int64_t i = 0; i < run.count; ++i) list[done + i] = row + i * step;
    });
  }

  const float* scaled_queries(const Query& first, std::int64_t heads, float* queries) const {
    const std::int64_t depth = operands_.depth;
    for (std::int64_t i = 0; i < heads; ++i) {
      convert(operands_.q_rows.at(first.batch, first.head + i, 0), Line::over(queries + i * depth),
              depth);
    }
    row_kernels_.rescale(queries, queries, heads * depth, static_cast<float>(operands_.scale));
    return queries;
  }

  Partial weigh(const Query& query, KeyRange keys, float* scores, float* weights) const {
    const std::int64_t count = keys.end - keys.begin;
    operands_.cap(scores, count);
    operands_.add_slope(query, keys, scores, 1);
    operands_.add_mask(query, keys, scores, 1, weights);
    std::fill_n(weights + count, 3, 0);
    const float maximum = row_kernels_.maximum(scores, count);
    const float origin = maximum == kHidden<float> ? 0 : maximum;
    return {maximum, row_kernels_.exponentiate(scores, weights, count, origin)};
  }

  /// 0 times NaN or infinity is NaN. This sums again, with no zero weight on a value that is hidden
  /// or repeated.
  void sum_visible(const CacheRows& values, std::int64_t head, const float* scores, float* weights,
                   float* sums) const {
    TokenList tokens;
    std::int64_t kept = 0;
    for (std::int64_t key = 0; key < values.count; ++key) {
      if (scores[key] == kHidden<float>) continue;
      tokens[kept] = values.tokens[key] + head / values.group * values.head_stride * element_bytes_;
      weights[kept++] = weights[key];
    }
    static constexpr std::array<float, kDeepestHead> kZeros{};
    for (; kept % 4 != 0; ++kept) {
      tokens[kept] = reinterpret_cast<const std::byte*>(kZeros.data());
      weights[kept] = 0;
    }
    kernels_.sum({tokens.data(), kept, 0, values.width}, weights, 0, sums);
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
    const Query query{.batch = head / operands_.heads, .head = head % operands_.heads};
    write(y, operands_.out_rows.at(query.batch, query.head, 0), depth);
    operands_.write_lse(query, maximum, total);
  }

  AttentionOperands operands_;
  const CacheKernels& kernels_ = cache_kernels(operands_.k.dtype());
  const RowKernels<float>& row_kernels_ = row_kernels<float>();
  std::int64_t slots_ = slot(0, ceil_div(operands_.kv_len, kPartKeys));
  Partial* partials_ = reserve<Partial>(slots_);
  float* sums_ = reserve<float>(slots_ * operands_.value_depth);
  std::int64_t element_bytes_ = static_cast<std::int64_t>(size_of(operands_.k.dtype()));
  /// The queries or the sums of 32 heads fit in L1.
  std::int64_t widest_span_ = std::clamp<std::int64_t>(
      32 / std::max<std::int64_t>(operands_.group, 1), 1, operands_.kv_heads);
  std::int64_t most_heads_ = widest_span_ * operands_.group;
  PerWorker<float> queries_ = reserve_per_worker<float>(most_heads_ * operands_.depth);
  PerWorker<float> scores_ = reserve_per_worker<float>(most_heads_ * kStride);
  PerWorker<float> weights_ = reserve_per_worker<float>(most_heads_ * kStride);
  PerWorker<float> merged_ = reserve_per_worker<float>(operands_.value_depth);
};

}  // namespace

void add_split_attention(Table& table) {
  for (const char* op : ops::kAttentionNames) {
    if (op == std::string_view("causal_attention")) continue;  // It has as many queries as keys.
    Kernel row = with_job<SplitAttention>(exacting_row(op, "split"));
    row.guarantee->batch_invariant = false;  // Its sums run in another order than a prefill's.
    row.efficiency = {.compute = 1.05, .memory = 1.05};
    row.supports = SplitAttention::supports;
    add_rows(table, row, computes_in<float>);
  }
}

}  // namespace stoker::cpu
