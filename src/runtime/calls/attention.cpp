#include "stoker/ops/attention.hpp"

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
  return call<"attention">({&q, &k, &v, &options.slopes, &options.mask, &options.kv_len.tensor},
                           &options, contract);
}
void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const AttentionOptions& options, const Contract& contract) {
  call_into<"attention">(out, {&q, &k, &v, &options.slopes, &options.mask, &options.kv_len.tensor},
                         &options, contract);
}

}  // namespace stoker
