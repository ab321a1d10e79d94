#include "stoker/ops/norm.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {

Tensor rms_norm(const Tensor& x, const Tensor& weight, const NormOptions& options,
                const Contract& contract) {
  return call<"rms_norm">({&x, &weight}, &options, contract);
}
void rms_norm_into(const Tensor& out, const Tensor& x, const Tensor& weight,
                   const NormOptions& options, const Contract& contract) {
  call_into<"rms_norm">(out, {&x, &weight}, &options, contract);
}

AddRmsNormResult add_rms_norm(const Tensor& x, const Tensor& residual, const Tensor& weight,
                              const NormOptions& options, const Contract& contract) {
  Tensor outputs[2];
  call_many<"add_rms_norm">(outputs, InputList{&x, &residual, &weight}, &options, contract);
  return {outputs[0], outputs[1]};
}
void add_rms_norm_into(const AddRmsNormResult& out, const Tensor& x, const Tensor& residual,
                       const Tensor& weight, const NormOptions& options, const Contract& contract) {
  Tensor outputs[]{out.y, out.sum};
  call_many_into<"add_rms_norm">(outputs, InputList{&x, &residual, &weight}, &options, contract);
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const NormOptions& options, const Contract& contract) {
  return call<"layer_norm">({&x, &weight, &bias}, &options, contract);
}
void layer_norm_into(const Tensor& out, const Tensor& x, const Tensor& weight, const Tensor& bias,
                     const NormOptions& options, const Contract& contract) {
  call_into<"layer_norm">(out, {&x, &weight, &bias}, &options, contract);
}

Tensor softmax(const Tensor& x, const SoftmaxOptions& options, const Contract& contract) {
  return call<"softmax">({&x}, &options, contract);
}
void softmax_into(const Tensor& out, const Tensor& x, const SoftmaxOptions& options,
                  const Contract& contract) {
  call_into<"softmax">(out, {&x}, &options, contract);
}

Tensor log_softmax(const Tensor& x, const SoftmaxOptions& options, const Contract& contract) {
  return call<"log_softmax">({&x}, &options, contract);
}
void log_softmax_into(const Tensor& out, const Tensor& x, const SoftmaxOptions& options,
                      const Contract& contract) {
  call_into<"log_softmax">(out, {&x}, &options, contract);
}

}  // namespace stoker
