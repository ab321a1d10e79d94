// The part of a backward operator's record that follows from its forward's.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "core/left_out.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {

/// An output that the call does not make is undefined, as an input that was left out is.
inline const Tensor& output_if_made(const Call& call, std::size_t index) {
  return index < call.outputs.size() ? call.output(index) : left_out();
}

/// Takes g and then the inputs of `forward`, and gives their gradients up to that of the last one
/// given. Any further output of `forward` has its gradient as an optional input at the end. All
/// share one dtype. `work` is the backward's arithmetic as a multiple of the forward's.
inline Operator backward_of(const Operator& forward, std::string summary, double work) {
  Operator op{.name = forward.name + "_backward",
              .summary = std::move(summary),
              .inputs = {{"g"}},
              .outputs = {},
              .parameters = forward.parameters,
              .make_options = forward.make_options,
              .signatures = uniform_signatures(kFloats, 2),
              .error_limit = summation_bound};
  for (const experimental::Input& input : forward.inputs) {
    op.inputs.push_back({.name = input.name, .keyed = false, .optional = input.optional});
    op.outputs.push_back("d" + input.name);
  }
  for (const std::string& output : std::span(forward.outputs).subspan(1)) {
    op.inputs.push_back({.name = "g" + output, .keyed = false, .optional = true});
  }
  op.outputs_asked = [](const Call& call) {
    std::size_t count = call.op->outputs.size();
    while (call.op->inputs[count].optional && !call.input(count).defined()) --count;
    return count;
  };

  const auto as_forward = [record = std::make_shared<const Operator>(forward)](Call call) {
    call.op = record.get();
    call.inputs = call.inputs.subspan(1, record->inputs.size());
    return call;
  };
  op.infer = [as_forward](const Call& call, std::span<TensorSpec> outputs) {
    const Call original = as_forward(call);
    std::array<TensorSpec, experimental::kMaxOutputs> results;
    original.op->infer(original, std::span(results).first(original.op->outputs.size()));
    const DType dtype = results[0].dtype;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      expect_dtype(call.op->inputs[i].name, call.input(i), std::array{dtype});
    }
    for (std::size_t i = 0; i < original.op->outputs.size(); ++i) {
      const std::size_t own = i == 0 ? 0 : original.inputs.size() + i;
      expect_shape(call.op->inputs[own].name, call.input(own), results[i].shape);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = {dtype, original.input(i).shape()};
    }
  };
  op.cost = [as_forward, work](const Call& call) -> Cost {
    Call original = as_forward(call);
    original.outputs = {call.inputs[0], 1};
    return {work * cost_of(original).flops, bytes_moved(call)};
  };
  return op;
}

/// Samples of a forward, each with a g of `shape_of(sample)` before its inputs. None is `batched`,
/// since the gradients of parameters are sums over the batch.
template <class ShapeOf>
Samples with_gradients(Samples samples, const ShapeOf& shape_of) {
  for (Sample& one : samples) {
    one.inputs.insert(one.inputs.begin(), random_input(one.inputs[0].dtype, shape_of(one)));
    for (SampleInput& input : one.inputs) input.batched = false;
  }
  return samples;
}

}  // namespace stoker::ops
