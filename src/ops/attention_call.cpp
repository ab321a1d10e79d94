// Reads each form of attention into the one description that checks and kernels work from.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/left_out.hpp"
#include "ops/attention.hpp"
#include "stoker/experimental/operator.hpp"

namespace stoker::ops {
namespace {

using experimental::Call;

AttentionForm form_among(std::span<const char* const> names, const Call& call) {
  return static_cast<AttentionForm>(std::ranges::find(names, call.op->name) - names.begin());
}

const Tensor& input_named(const Call& call, std::string_view name) {
  const std::vector<experimental::Input>& inputs = call.op->inputs;
  const auto found = std::ranges::find(inputs, name, &experimental::Input::name);
  return found == inputs.end() ? left_out() : call.input(found - inputs.begin());
}

std::int64_t window_of(std::optional<std::int64_t> window) {
  require(window.value_or(0) >= 0, "a window must not be negative, got {}", window.value_or(0));
  return std::min(window.value_or(AttentionCall::kUnbounded), AttentionCall::kUnbounded);
}

}  // namespace

AttentionCall::AttentionCall(const Call& call)
    : is_backward(call.op->name.ends_with("backward")),
      form(is_backward ? form_among(kAttentionBackwardNames, call)
                       : form_among(kAttentionNames, call)),
      q(call.input(is_backward ? 1 : 0)),
      k(call.input(is_backward ? 2 : 1)),
      v(call.input(is_backward ? 3 : 2)),
      g(is_backward ? call.input(0) : left_out()),
      y(is_backward ? input_named(call, "y") : left_out()),
      slopes(input_named(call, "slopes")),
      mask(input_named(call, "mask")),
      kv_lens(input_named(call, is_paged() ? "lens" : "kv_len")),
      q_lens(input_named(call, "q_lens")),
      table(input_named(call, "table")),
      lse(!is_backward && call.outputs.size() > 1 ? call.output(1) : input_named(call, "lse")) {
  read_shapes();
  read_options(call);
}

void AttentionCall::read_shapes() {
  const int rank = is_token_major() ? 3 : 4;
  const char* wanted = is_token_major() ? "[S, H, D]" : "[B, H, S, D]";
  require(q.rank() == rank && k.rank() == rank && v.rank() == rank,
          "{} must be {}, got {}, {} and {}",
          is_paged() ? "q must be [B, H, S, D], and k and v" : "q, k and v",
          is_paged() ? "[pages, P, H, D]" : wanted, q.shape(), k.shape(), v.shape());
  batch = is_token_major() ? 1 : q.shape()[0];
  heads = q.shape()[1];
  queries = q.shape()[is_token_major() ? 0 : 2];
  depth = q.shape()[-1];
  kv_heads = k.shape()[is_paged() ? 2 : 1];
  capacity = k.shape()[is_token_major() ? 0 : 2];
  value_depth = v.shape()[-1];
  if (!is_paged()) return;
  pages = k.shape()[0];
  page_size = k.shape()[1];
  require(page_size > 0, "a page must hold at least one token, got k {}", k.shape());
  require(table.rank() == 2, "table must be [B, T], got {}", table.shape());
  capacity = element_count({table.shape()[1], page_size});
}

void AttentionCall::read_options(const Call& call) {
  scale = 1 / std::sqrt(std::max<std::int64_t>(depth, 1));
  kv_len = capacity;
  right = 0;
  const auto read_scoring = [&](const auto& options) {
    scale = options.scale.value_or(scale);
    softcap = options.softcap.value_or(0);
    require(options.softcap.value_or(1) > 0 && std::isfinite(softcap),
            "softcap must be positive and finite, got {}", softcap);
    left = window_of(options.window_left);
  };
  if (form == AttentionForm::general) {
    const auto& options = call.options<AttentionRequest>();
    read_scoring(options);
    right = std::min(window_of(options.window_right), options.causal ? 0 : kUnbounded);
    kv_len = options.kv_len.scalar.value_or(capacity);
    require(kv_len >= 0 && kv_len <= capacity, "kv_len must lie in [0, {}], got {}", capacity,
            kv_len);
    if (options.q_offset) q_offset = std::clamp(*options.q_offset, -kUnbounded / 2, kUnbounded / 2);
  } else if (form == AttentionForm::paged) {
    read_scoring(call.options<PagedAttentionOptions>());
  } else if (form == AttentionForm::cached) {
    const std::optional<std::int64_t> past = call.options<CachedAttentionOptions>().past;
    require(past.has_value(), "the option past is required");
    require(*past >= 0 && *past <= capacity - queries,
            "past must not be negative, and leave room for {} new tokens in a cache of {}, got {}",
            queries, capacity, *past);
    kv_len = *past + queries;
  }
}

Dims AttentionCall::query_strides(const Tensor& rows) const {
  const Dims& strides = rows.strides();
  return is_token_major() ? Dims{0, strides[1], strides[0], strides[2]} : strides;
}

Dims AttentionCall::cache_strides(const Tensor& cache) const {
  const Dims& strides = cache.strides();
  return is_paged() ? Dims{strides[0], strides[2], strides[1], strides[3]} : query_strides(cache);
}

Dims AttentionCall::mask_strides() const {
  return mask.defined() ? broadcast_strides(mask, {batch, heads, queries, capacity})
                        : Dims{0, 0, 0, 0};
}

}  // namespace stoker::ops
