#include "stoker/ops/attention.hpp"

#include "ops/attention.hpp"
#include "runtime/calls/call.hpp"

namespace stoker {

Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin, const RopeOptions& options,
            const Contract& contract) {
  return call<"rope">({&x, &cos, &sin, &options.positions}, &options, contract);
}
void rope_into(const Tensor& out, const Tensor& x, const Tensor& cos, const Tensor& sin,
               const RopeOptions& options, const Contract& contract) {
  call_into<"rope">(out, {&x, &cos, &sin, &options.positions}, &options, contract);
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
                 const Contract& contract) {
  const ops::AttentionRequest request{options};
  return call<"attention">({&q, &k, &v, &options.slopes, &options.mask, &options.kv_len.tensor},
                           &request, contract);
}
void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const AttentionOptions& options, const Contract& contract) {
  const ops::AttentionRequest request{options};
  call_into<"attention">(out, {&q, &k, &v, &options.slopes, &options.mask, &options.kv_len.tensor},
                         &request, contract);
}

AttentionResult attention_with_lse(const Tensor& q, const Tensor& k, const Tensor& v,
                                   const AttentionOptions& options, const Contract& contract) {
  const ops::AttentionRequest request{options, true};
  Tensor outputs[2];
  call_many<"attention">(
      outputs, InputList{&q, &k, &v, &options.slopes, &options.mask, &options.kv_len.tensor},
      &request, contract);
  return {outputs[0], outputs[1]};
}
void attention_with_lse_into(const AttentionResult& out, const Tensor& q, const Tensor& k,
                             const Tensor& v, const AttentionOptions& options,
                             const Contract& contract) {
  const ops::AttentionRequest request{options, true};
  Tensor outputs[]{out.y, out.lse};
  call_many_into<"attention">(
      outputs, InputList{&q, &k, &v, &options.slopes, &options.mask, &options.kv_len.tensor},
      &request, contract);
}

Tensor causal_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                        const Contract& contract) {
  return call<"causal_attention">({&q, &k, &v}, nullptr, contract);
}
void causal_attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                           const Contract& contract) {
  call_into<"causal_attention">(out, {&q, &k, &v}, nullptr, contract);
}

Tensor cached_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                        const CachedAttentionOptions& options, const Contract& contract) {
  return call<"cached_attention">({&q, &k, &v}, &options, contract);
}
void cached_attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                           const CachedAttentionOptions& options, const Contract& contract) {
  call_into<"cached_attention">(out, {&q, &k, &v}, &options, contract);
}

Tensor paged_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& table,
                       const Tensor& lens, const PagedAttentionOptions& options,
                       const Contract& contract) {
  return call<"paged_attention">({&q, &k, &v, &table, &lens, &options.slopes, &options.q_lens},
                                 &options, contract);
}
void paged_attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                          const Tensor& table, const Tensor& lens,
                          const PagedAttentionOptions& options, const Contract& contract) {
  call_into<"paged_attention">(out, {&q, &k, &v, &table, &lens, &options.slopes, &options.q_lens},
                               &options, contract);
}

RopeGradients rope_backward(const Tensor& g, const Tensor& x, const Tensor& cos, const Tensor& sin,
                            const RopeBackwardOptions& options, const Contract& contract) {
  Tensor outputs[3];
  call_many<"rope_backward">(outputs, InputList{&g, &x, &cos, &sin, &options.positions}, &options,
                             contract);
  return {outputs[0], outputs[1], outputs[2]};
}
void rope_backward_into(const RopeGradients& out, const Tensor& g, const Tensor& x,
                        const Tensor& cos, const Tensor& sin, const RopeBackwardOptions& options,
                        const Contract& contract) {
  Tensor outputs[]{out.dx, out.dcos, out.dsin};
  call_many_into<"rope_backward">(std::span(outputs).first(options.parameter_grads ? 3 : 1),
                                  InputList{&g, &x, &cos, &sin, &options.positions}, &options,
                                  contract);
}

AttentionGradients attention_backward(const Tensor& g, const Tensor& q, const Tensor& k,
                                      const Tensor& v, const AttentionOptions& options,
                                      const AttentionResult& forward, const Contract& contract) {
  const ops::AttentionRequest request{options};
  Tensor outputs[3];
  call_many<"attention_backward">(outputs,
                                  InputList{&g, &q, &k, &v, &options.slopes, &options.mask,
                                            &options.kv_len.tensor, &forward.y, &forward.lse},
                                  &request, contract);
  return {outputs[0], outputs[1], outputs[2]};
}
void attention_backward_into(const AttentionGradients& out, const Tensor& g, const Tensor& q,
                             const Tensor& k, const Tensor& v, const AttentionOptions& options,
                             const AttentionResult& forward, const Contract& contract) {
  const ops::AttentionRequest request{options};
  Tensor outputs[]{out.dq, out.dk, out.dv};
  call_many_into<"attention_backward">(outputs,
                                       InputList{&g, &q, &k, &v, &options.slopes, &options.mask,
                                                 &options.kv_len.tensor, &forward.y, &forward.lse},
                                       &request, contract);
}

AttentionGradients causal_attention_backward(const Tensor& g, const Tensor& q, const Tensor& k,
                                             const Tensor& v, const Contract& contract) {
  Tensor outputs[3];
  call_many<"causal_attention_backward">(outputs, InputList{&g, &q, &k, &v}, nullptr, contract);
  return {outputs[0], outputs[1], outputs[2]};
}
void causal_attention_backward_into(const AttentionGradients& out, const Tensor& g, const Tensor& q,
                                    const Tensor& k, const Tensor& v, const Contract& contract) {
  Tensor outputs[]{out.dq, out.dk, out.dv};
  call_many_into<"causal_attention_backward">(outputs, InputList{&g, &q, &k, &v}, nullptr,
                                              contract);
}

}  // namespace stoker
