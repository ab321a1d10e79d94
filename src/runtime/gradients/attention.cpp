// The gradients of rope and of the four forms of attention.
#include "ops/attention.hpp"

#include <array>

#include "core/fail.hpp"
#include "runtime/gradients/rules.hpp"
#include "stoker/ops/attention_backward.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/indexing.hpp"

namespace stoker::gradients {
namespace {

Pullback of_rope(Forward& call) {
  const RopeBackwardOptions options{.interleaved = call.options<RopeOptions>().interleaved,
                                    .positions = call.save_input(3),
                                    .parameter_grads = call.wants(1) || call.wants(2)};
  const Tensor x = options.parameter_grads ? call.save_input(0) : Tensor();
  return [options, x, cos = call.save_input(1), sin = call.save_input(2)](Backward& back) {
    RopeGradients out{back.destination(0)};
    if (options.parameter_grads) out = {out.dx, back.destination(1), back.destination(2)};
    rope_backward_into(out, back.g(), x, cos, sin, options, back.contract());
  };
}

/// Shows an operand as [B, H, S, D].
using Arrange = Tensor (*)(const Tensor&);

Tensor as_it_is(const Tensor& x) { return x; }

Tensor from_token_major(const Tensor& x) {
  const Dims& shape = x.shape();
  return x.transpose(0, 1).reshape({1, shape[1], shape[0], shape[2]});
}

/// Has the forward pass keep its output and each row's log-sum-exp, which spare the backward one a
/// pass over the keys.
Pullback keeping_lse(Forward& call, const AttentionOptions& options, Arrange arrange) {
  const Tensor q = arrange(call.save_input(0));
  const Tensor k = arrange(call.save_input(1));
  const Tensor v = arrange(call.save_input(2));
  const bool gives_lse = call.outputs.size() > 1;
  const AttentionResult result{
      arrange(call.save_output(0)),
      gives_lse
          ? call.save_output(1)
          : Tensor::empty(q.device(), DType::f32, {q.shape()[0], q.shape()[1], q.shape()[2]})};
  if (!gives_lse) {
    call.launch_instead([launched = experimental::Call(call), result, options, arrange] {
      attention_with_lse_into(result, arrange(launched.input(0)), arrange(launched.input(1)),
                              arrange(launched.input(2)), options, launched.contract);
    });
  }
  return [=](Backward& back) {
    require(!gives_lse || !back.g(1).defined(), "lse has none");
    const AttentionGradients out{arrange(back.destination(0)), arrange(back.destination(1)),
                                 arrange(back.destination(2))};
    attention_backward_into(out, arrange(back.g()), q, k, v, options, result, back.contract());
  };
}

Pullback of_attention(Forward& call) {
  expect_constant(call, 3);
  expect_constant(call, 4);
  AttentionOptions options = call.options<ops::AttentionRequest>();
  options.slopes = call.save_input(3);
  options.mask = call.save_input(4);
  options.kv_len.tensor = call.save_input(5);
  return keeping_lse(call, options, as_it_is);
}

Pullback of_causal_attention(Forward& call) {
  return keeping_lse(call, {.causal = true}, from_token_major);
}

Pullback of_cached_attention(Forward& call) {
  const std::int64_t live = *call.options<CachedAttentionOptions>().past + call.input(0).shape()[0];
  return keeping_lse(call, {.causal = true, .kv_len = live}, from_token_major);
}

/// Gathers each sequence's pages, and adds their gradients back.
Pullback of_paged_attention(Forward& call) {
  expect_constant(call, 5);
  require(!call.input(6).defined(), "with q_lens it has no gradient");
  const auto& paged = call.options<PagedAttentionOptions>();
  const AttentionOptions options{.scale = paged.scale,
                                 .causal = true,
                                 .window_left = paged.window_left,
                                 .softcap = paged.softcap,
                                 .kv_len = call.save_input(4),
                                 .slopes = call.save_input(5)};
  return [options, q = call.save_input(0), k = call.save_input(1), v = call.save_input(2),
          table = call.save_input(3)](Backward& back) {
    // Entries that no query needs may hold anything.
    const Tensor pages = clamp(reshaped(table, {table.numel()}), {0, k.shape()[0] - 1});
    const auto by_sequence = [&](const Tensor& cache) {
      return cache.reshape({table.shape()[0], -1, cache.shape()[2], cache.shape()[3]})
          .transpose(1, 2);
    };
    const std::array gathered{index_select(k, pages, {0}), index_select(v, pages, {0})};
    const auto like = [](const Tensor& x) {
      return Tensor::empty(x.device(), x.dtype(), x.shape());
    };
    const std::array parts{like(gathered[0]), like(gathered[1])};
    attention_backward_into({back.destination(0), by_sequence(parts[0]), by_sequence(parts[1])},
                            back.g(), q, by_sequence(gathered[0]), by_sequence(gathered[1]),
                            options, {}, back.contract());
    for (const std::size_t input : {1, 2}) {
      if (!back.wants(input)) continue;
      const Tensor& part = parts.at(input - 1);
      const Tensor base = sum_so_far(back, input, part);
      index_add_into(back.destination(input), base, pages, part, {0}, back.contract());
    }
  };
}

}  // namespace

Rules attention_rules() {
  return {{"rope", of_rope},
          {"attention", of_attention},
          {"causal_attention", of_causal_attention},
          {"cached_attention", of_cached_attention},
          {"paged_attention", of_paged_attention}};
}

}  // namespace stoker::gradients
