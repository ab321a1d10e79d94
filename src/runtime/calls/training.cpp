// The loss and the optimiser.
#include "runtime/calls/call.hpp"
#include "runtime/joining.hpp"
#include "stoker/ops/loss.hpp"
#include "stoker/ops/optimizer.hpp"

namespace stoker {
namespace {

void expect_no_scale(const CrossEntropyOptions& options) {
  require(!options.grad_scale.scalar && !options.grad_scale.tensor.defined(),
          "cross_entropy: grad_scale is an option of cross_entropy_with_grad");
}

void update(const AdamWTensors& own, const AdamWOptions& options, const Contract& contract) {
  Tensor outputs[4];
  call_many<"adamw_update">(
      outputs,
      InputList{&own.p, &own.g, &own.m, &own.v, &own.rounded, &options.lr.tensor,
                &options.step.tensor, &options.grad_scale.tensor},
      &options, contract);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options,
                     const Contract& contract) {
  expect_no_scale(options);
  return call<"cross_entropy">({&logits, &target}, &options, contract);
}
void cross_entropy_into(const Tensor& out, const Tensor& logits, const Tensor& target,
                        const CrossEntropyOptions& options, const Contract& contract) {
  expect_no_scale(options);
  call_into<"cross_entropy">(out, {&logits, &target}, &options, contract);
}

CrossEntropyResult cross_entropy_with_grad(const Tensor& logits, const Tensor& target,
                                           const CrossEntropyOptions& options,
                                           const Contract& contract) {
  Tensor outputs[2];
  call_many<"cross_entropy_with_grad">(
      outputs, InputList{&logits, &target, &options.grad_scale.tensor}, &options, contract);
  return {outputs[0], outputs[1]};
}
void cross_entropy_with_grad_into(const CrossEntropyResult& out, const Tensor& logits,
                                  const Tensor& target, const CrossEntropyOptions& options,
                                  const Contract& contract) {
  Tensor outputs[]{out.loss, out.dlogits};
  call_many_into<"cross_entropy_with_grad">(
      outputs, InputList{&logits, &target, &options.grad_scale.tensor}, &options, contract);
}

void adamw_update(const Tensor& p, const Tensor& g, const Tensor& m, const Tensor& v,
                  const AdamWOptions& options, const Contract& contract) {
  update({p, g, m, v}, options, contract);
}

void adamw_update(std::span<const AdamWTensors> parameters, const AdamWOptions& options,
                  const Contract& contract) {
  if (parameters.empty()) return;
  require(parameters[0].p.defined(), "adamw_update: the input p is missing");
  run_joined(parameters[0].p.device(), [&] {
    for (const AdamWTensors& own : parameters) update(own, options, contract);
  });
}

}  // namespace stoker
