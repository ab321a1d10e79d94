// Every form of attention, and of its gradient, is first rewritten as the general one.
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

struct VisibleKey {
  std::int64_t cache_row;
  Exact score;
  Exact gain;  ///< The score's derivative by the product of query and key.
  Exact weight = 0;
};

Exact dot(const Array& a, std::int64_t a_row, const Array& b, std::int64_t b_row) {
  const std::int64_t width = a.shape[-1];
  Exact sum = 0;
  for (std::int64_t d = 0; d < width; ++d) {
    sum += a.values[a_row * width + d] * b.values[b_row * width + d];
  }
  return sum;
}

void add_row(Array& to, std::int64_t to_row, Exact factor, const Array& from, std::int64_t row) {
  const std::int64_t width = to.shape[-1];
  for (std::int64_t d = 0; d < width; ++d) {
    to.values[to_row * width + d] += factor * from.values[row * width + d];
  }
}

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

  [[nodiscard]] VisibleKey score(std::int64_t key) const {
    const Dims& k = p_.k.shape;
    const std::int64_t query = (row_[0] * p_.q.shape[1] + row_[1]) * p_.q.shape[2] + row_[2];
    const std::int64_t cache_row = (row_[0] * k[1] + row_[1] / (p_.q.shape[1] / k[1])) * k[2] + key;
    Exact gain = options_.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(k[3], 1)));
    Exact s = dot(p_.q, query, p_.k, cache_row) * gain;
    if (options_.softcap) {
      const Exact capped = std::tanh(s / *options_.softcap);
      s = *options_.softcap * capped;
      gain *= 1 - capped * capped;
    }
    if (given(p_.slopes)) s -= p_.slopes.values[row_[1]] * std::abs(position_ - key);
    if (given(p_.mask) && is_float(p_.mask.dtype)) s += mask_at(key);
    return {cache_row, s, gain};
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

struct Softmax {
  Softmax(const Problem& problem, std::int64_t query) {
    const Scorer row(problem, position_of(query, leading(problem.q.shape, 3)));
    Exact largest = -kInfinity;
    for (std::int64_t key = 0; key < problem.k.shape[2]; ++key) {
      if (row.sees(key)) largest = std::max(largest, keys.emplace_back(row.score(key)).score);
    }
    Exact total = 0;
    for (VisibleKey& key : keys) total += key.weight = std::exp(key.score - largest);
    for (VisibleKey& key : keys) key.weight /= total;
    lse = largest + std::log(total);
  }

  std::vector<VisibleKey> keys;
  Exact lse;
};

void solve(const Problem& problem, Outputs outputs) {
  for (std::int64_t query = 0; query < element_count(leading(problem.q.shape, 3)); ++query) {
    const Softmax softmax(problem, query);
    for (const VisibleKey& key : softmax.keys) {
      add_row(outputs[0], query, key.weight, problem.v, key.cache_row);
    }
    if (outputs.size() > 1) outputs[1].values[query] = softmax.lse;
  }
}

void differentiate(const Problem& problem, const Array& g, Outputs gradients) {
  for (std::int64_t query = 0; query < element_count(leading(problem.q.shape, 3)); ++query) {
    const Softmax softmax(problem, query);
    std::vector<Exact> dp;
    Exact mean = 0;
    for (const VisibleKey& key : softmax.keys) {
      mean += key.weight * dp.emplace_back(dot(g, query, problem.v, key.cache_row));
    }
    for (std::size_t i = 0; const VisibleKey& key : softmax.keys) {
      const Exact ds = key.weight * (dp[i++] - mean) * key.gain;
      add_row(gradients[0], query, ds, problem.k, key.cache_row);
      add_row(gradients[1], key.cache_row, ds, problem.q, query);
      add_row(gradients[2], key.cache_row, key.weight, g, query);
    }
  }
}

/// An array of `shape`, whose elements are `at(position)`.
Array tabulate(const Dims& shape, const std::function<Exact(const Dims&)>& at) {
  Array array{.shape = shape, .values = std::vector<Exact>(element_count(shape))};
  for (std::int64_t i = 0; Exact & value : array.values) value = at(position_of(i++, shape));
  return array;
}

/// From [S, H, D] to [1, H, S, D].
Array by_head(const Array& x) {
  return tabulate({1, x.shape[1], x.shape[0], x.shape[2]},
                  [&](const Dims& at) { return element_at(x, {at[2], at[1], at[3]}); });
}

void write_by_token(const Array& heads, Array& x) {
  x.values = tabulate(x.shape, [&](const Dims& at) {
               return element_at(heads, {0, at[1], at[0], at[2]});
             }).values;
}

void solve_token_major(Inputs inputs, std::int64_t past, Array& y) {
  Array heads = by_head(y);
  const AttentionOptions options{.causal = true, .kv_len = past + y.shape[0]};
  solve({by_head(inputs[0]), by_head(inputs[1]), by_head(inputs[2]), options}, {&heads, 1});
  write_by_token(heads, y);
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

void attention_backward_reference(AttentionForm form, Inputs inputs, const void* options,
                                  Outputs outputs) {
  if (form == AttentionForm::general) {
    const AttentionOptions& general = options_of<AttentionRequest>(options);
    differentiate({inputs[1], inputs[2], inputs[3], general, inputs[4], inputs[5], inputs[6]},
                  inputs[0], outputs);
    return;
  }
  std::array heads{by_head(outputs[0]), by_head(outputs[1]), by_head(outputs[2])};
  differentiate({by_head(inputs[1]), by_head(inputs[2]), by_head(inputs[3]), {.causal = true}},
                by_head(inputs[0]), heads);
  for (std::size_t i = 0; i < heads.size(); ++i) write_by_token(heads[i], outputs[i]);
}

}  // namespace stoker::ops
