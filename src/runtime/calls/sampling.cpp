#include "stoker/ops/sampling.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {

TopkResult topk(const Tensor& x, const TopkOptions& options, const Contract& contract) {
  Tensor outputs[2];
  call_many<"topk">(outputs, InputList{&x}, &options, contract);
  return {outputs[0], outputs[1]};
}
void topk_into(const TopkResult& out, const Tensor& x, const TopkOptions& options,
               const Contract& contract) {
  Tensor outputs[]{out.values, out.indices};
  call_many_into<"topk">(outputs, InputList{&x}, &options, contract);
}

Tensor sample(const Tensor& logits, const Tensor& uniform, const SampleOptions& options,
              const Contract& contract) {
  return call<"sample">({&logits, &uniform, &options.temperature.tensor, &options.top_k.tensor,
                         &options.top_p.tensor},
                        &options, contract);
}
void sample_into(const Tensor& out, const Tensor& logits, const Tensor& uniform,
                 const SampleOptions& options, const Contract& contract) {
  call_into<"sample">(out,
                      {&logits, &uniform, &options.temperature.tensor, &options.top_k.tensor,
                       &options.top_p.tensor},
                      &options, contract);
}

}  // namespace stoker
