// Every form of attention is first rewritten as the general one.
#include <algorithm>
#include <cmath>

#include "ops/attention.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

struct Problem {
  Array q;
  Array k;
  Array v;
  AttentionOptions options;
  Array slopes = {};
  Array mask = {};
  Array kv_lens = {};
  Array q_lens = {};
};

/// One query row's view of the keys.
class Scorer {
 public:
  Scorer(const Problem& problem, const Dims& row)
      : p_(problem),
        options_(problem.options),
        row_(row),
        length_(length_in(p_.kv_lens, options_.kv_len.scalar.value_or(p_.k.shape[2]))),
        queries_(length_in(p_.q_lens, p_.q.shape[2])),
        position_(row[2] + options_.q_offset.value_or(length_ - queries_)) {}

  [[nodiscard]] bool sees(std::int64_t key) const {
    if (row_[2] >= queries_ || key >= length_ || (options_.causal && key > position_)) return false;
    if (options_.window_left && position_ - key > *options_.window_left) return false;
    if (options_.window_right && key - position_ > *options_.window_right) return false;
    return !given(p_.mask) || mask_at(key) != (is_float(p_.mask.dtype) ? -kInfinity : 0);
  }

  [[nodiscard]] Exact score(std::int64_t key) const {
    const std::int64_t depth = p_.q.shape[3];
    const std::int64_t query = (row_[0] * p_.q.shape[1] + row_[1]) * p_.q.shape[2] + row_[2];
    const std::int64_t first = cache_row(key) * depth;
    Exact s = 0;
    for (std::int64_t d = 0; d < depth; ++d) {
      s += p_.q.values[query * depth + d] * p_.k.values[first + d];
    }
    s *= options_.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(depth, 1)));
    if (options_.softcap) s = *options_.softcap * std::tanh(s / *options_.softcap);
    if (given(p_.slopes)) s -= p_.slopes.values[row_[1]] * std::abs(position_ - key);
    return given(p_.mask) && is_float(p_.mask.dtype) ? s + mask_at(key) : s;
  }

  [[nodiscard]] std::int64_t cache_row(std::int64_t key) const {
    const Dims& k = p_.k.shape;
    return (row_[0] * k[1] + row_[1] / (p_.q.shape[1] / k[1])) * k[2] + key;
  }

 private:
  [[nodiscard]] std::int64_t length_in(const Array& lens, std::int64_t otherwise) const {
    return given(lens) ? static_cast<std::int64_t>(element_at(lens, {row_[0]})) : otherwise;
  }
  [[nodiscard]] Exact mask_at(std::int64_t key) const {
    return element_at(p_.mask, {row_[0], row_[1], row_[2], key});
  }

  const Problem& p_;
  const AttentionOptions& options_;
  Dims row_;
  std::int64_t length_;
  std::int64_t queries_;
  std::int64_t position_;
};

void solve(const Problem& problem, Outputs outputs) {
  const Array& v = problem.v;
  const Dims rows = leading(problem.q.shape, 3);
  const std::int64_t width = v.shape[3];
  for (std::int64_t index = 0; index < element_count(rows); ++index) {
    const Scorer row(problem, position_of(index, rows));
    std::vector<std::pair<std::int64_t, Exact>> visible;
    Exact largest = -kInfinity;
    for (std::int64_t key = 0; key < v.shape[2]; ++key) {
      if (!row.sees(key)) continue;
      largest = std::max(largest, visible.emplace_back(row.cache_row(key), row.score(key)).second);
    }
    Exact total = 0;
    for (auto& [cache_row, score] : visible) total += score = std::exp(score - largest);
    for (std::int64_t d = 0; d < width; ++d) {
      Exact sum = 0;
      for (const auto& [cache_row, weight] : visible) {
        sum += weight * v.values[cache_row * width + d];
      }
      outputs[0].values[index * width + d] = visible.empty() ? 0 : sum / total;
    }
    if (outputs.size() > 1) outputs[1].values[index] = largest + std::log(total);
  }
}

/// An array of `shape`, whose elements are `at(position)`.
Array tabulate(const Dims& shape, const std::function<Exact(const Dims&)>& at) {
  Array array{.shape = shape, .values = std::vector<Exact>(element_count(shape))};
  for (std::int64_t i = 0; Exact & value : array.values) value = at(position_of(i++, shape));
  return array;
}

void solve_token_major(Inputs inputs, std::int64_t past, Array& y) {
  const auto by_head = [](const Array& x) {
    return tabulate({1, x.shape[1], x.shape[0], x.shape[2]},
                    [&](const Dims& at) { return element_at(x, {at[2], at[1], at[3]}); });
  };
  Array heads = by_head(y);
  const AttentionOptions options{.causal = true, .kv_len = past + y.shape[0]};
  solve({by_head(inputs[0]), by_head(inputs[1]), by_head(inputs[2]), options}, {&heads, 1});
  y.values = tabulate(y.shape, [&](const Dims& at) {
               return element_at(heads, {0, at[1], at[0], at[2]});
             }).values;
}

void solve_paged(Inputs inputs, const PagedAttentionOptions& paged, Outputs outputs) {
  const Array& table = inputs[3];
  const auto gathered = [&](const Array& pages) {
    const std::int64_t size = pages.shape[1];
    const Dims shape{table.shape[0], pages.shape[2], table.shape[1] * size, pages.shape[3]};
    return tabulate(shape, [&](const Dims& at) {
      const auto page = static_cast<std::int64_t>(element_at(table, {at[0], at[2] / size}));
      if (page < 0 || page >= pages.shape[0]) return kNan;
      return element_at(pages, {page, at[2] % size, at[1], at[3]});
    });
  };
  solve({.q = inputs[0],
         .k = gathered(inputs[1]),
         .v = gathered(inputs[2]),
         .options = {.scale = paged.scale,
                     .causal = true,
                     .window_left = paged.window_left,
                     .softcap = paged.softcap},
         .slopes = inputs[5],
         .kv_lens = inputs[4],
         .q_lens = inputs[6]},
        outputs);
}

}  // namespace

void attention_reference(AttentionForm form, Inputs inputs, const void* options, Outputs outputs) {
  if (form == AttentionForm::general) {
    const AttentionOptions& general = options_of<AttentionRequest>(options);
    solve({inputs[0], inputs[1], inputs[2], general, inputs[3], inputs[4], inputs[5]}, outputs);
  } else if (form == AttentionForm::paged) {
    solve_paged(inputs, options_of<PagedAttentionOptions>(options), outputs);
  } else {
    const bool cached = form == AttentionForm::cached;
    solve_token_major(inputs, cached ? *options_of<CachedAttentionOptions>(options).past : 0,
                      outputs[0]);
  }
}

}  // namespace stoker::ops
