#include "stoker/ops/backward.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {
namespace {

/// Allocates the outputs that are undefined.
template <OperatorName kName, std::size_t kOutputs>
NormGradients norm_backward(const NormGradients& out, const Tensor& g, const Tensor& x,
                            const Tensor& weight, const NormBackwardOptions& options,
                            const Contract& contract) {
  require(kOutputs == 3 || !out.dbias.defined(), "{}: there is no dbias", kName.letters);
  Tensor outputs[]{out.dx, out.dweight, out.dbias};
  // A plan keeps the options, and would not reuse the memory of a residual that they held.
  const NormBackwardOptions numbers{options.eps, options.parameter_grads};
  call_many<kName>({outputs, kOutputs}, InputList{&g, &x, &weight, &options.residual}, &numbers,
                   contract);
  return {outputs[0], outputs[1], outputs[2]};
}

template <OperatorName kName, std::size_t kOutputs>
void norm_backward_into(const NormGradients& out, const Tensor& g, const Tensor& x,
                        const Tensor& weight, const NormBackwardOptions& options,
                        const Contract& contract) {
  const bool has_all = out.dweight.defined() && (kOutputs < 3 || out.dbias.defined());
  require(out.dx.defined() && (has_all || !weight.defined() || !options.parameter_grads),
          "{}: the output is undefined", kName.letters);
  norm_backward<kName, kOutputs>(out, g, x, weight, options, contract);
}

}  // namespace

Tensor softmax_backward(const Tensor& g, const Tensor& y, const SoftmaxOptions& options,
                        const Contract& contract) {
  return call<"softmax_backward">({&g, &y}, &options, contract);
}
void softmax_backward_into(const Tensor& out, const Tensor& g, const Tensor& y,
                           const SoftmaxOptions& options, const Contract& contract) {
  call_into<"softmax_backward">(out, {&g, &y}, &options, contract);
}

Tensor log_softmax_backward(const Tensor& g, const Tensor& y, const SoftmaxOptions& options,
                            const Contract& contract) {
  return call<"log_softmax_backward">({&g, &y}, &options, contract);
}
void log_softmax_backward_into(const Tensor& out, const Tensor& g, const Tensor& y,
                               const SoftmaxOptions& options, const Contract& contract) {
  call_into<"log_softmax_backward">(out, {&g, &y}, &options, contract);
}

NormGradients rms_norm_backward(const Tensor& g, const Tensor& x, const Tensor& weight,
                                const NormBackwardOptions& options, const Contract& contract) {
  return norm_backward<"rms_norm_backward", 2>({}, g, x, weight, options, contract);
}
void rms_norm_backward_into(const NormGradients& out, const Tensor& g, const Tensor& x,
                            const Tensor& weight, const NormBackwardOptions& options,
                            const Contract& contract) {
  norm_backward_into<"rms_norm_backward", 2>(out, g, x, weight, options, contract);
}

NormGradients layer_norm_backward(const Tensor& g, const Tensor& x, const Tensor& weight,
                                  const NormBackwardOptions& options, const Contract& contract) {
  return norm_backward<"layer_norm_backward", 3>({}, g, x, weight, options, contract);
}
void layer_norm_backward_into(const NormGradients& out, const Tensor& g, const Tensor& x,
                              const Tensor& weight, const NormBackwardOptions& options,
                              const Contract& contract) {
  norm_backward_into<"layer_norm_backward", 3>(out, g, x, weight, options, contract);
}

Tensor pow_int_backward(const Tensor& g, const Tensor& x, const PowIntOptions& options,
                        const Contract& contract) {
  return call<"pow_int_backward">({&g, &x}, &options, contract);
}
void pow_int_backward_into(const Tensor& out, const Tensor& g, const Tensor& x,
                           const PowIntOptions& options, const Contract& contract) {
  call_into<"pow_int_backward">(out, {&g, &x}, &options, contract);
}

Tensor amax_to_shape_backward(const Tensor& g, const Tensor& x, const Contract& contract) {
  return call<"amax_to_shape_backward">({&g, &x}, nullptr, contract);
}
void amax_to_shape_backward_into(const Tensor& out, const Tensor& g, const Tensor& x,
                                 const Contract& contract) {
  call_into<"amax_to_shape_backward">(out, {&g, &x}, nullptr, contract);
}

Tensor pad_backward(const Tensor& g, const PadOptions& options, const Contract& contract) {
  return call<"pad_backward">({&g}, &options, contract);
}
void pad_backward_into(const Tensor& out, const Tensor& g, const PadOptions& options,
                       const Contract& contract) {
  call_into<"pad_backward">(out, {&g}, &options, contract);
}

Tensor embedding_backward(const Tensor& g, const Tensor& ids,
                          const EmbeddingBackwardOptions& options, const Contract& contract) {
  return call<"embedding_backward">({&g, &ids}, &options, contract);
}
void embedding_backward_into(const Tensor& out, const Tensor& g, const Tensor& ids,
                             const EmbeddingBackwardOptions& options, const Contract& contract) {
  call_into<"embedding_backward">(out, {&g, &ids}, &options, contract);
}

}  // namespace stoker
