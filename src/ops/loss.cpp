#include "ops/loss.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/left_out.hpp"
#include "core/names.hpp"
#include "ops/training.hpp"

namespace stoker {

constexpr auto kLossReductions = std::to_array<std::string_view>({"none", "sum", "mean"});

static void assign(LossReduction& field, const experimental::Value& value) {
  std::string name;
  experimental::assign(name, value);
  field = parse_name<LossReduction>("reduction", kLossReductions, name);
}

static experimental::Value value_of(LossReduction field) {
  return std::string(kLossReductions.at(static_cast<std::size_t>(field)));
}

}  // namespace stoker

namespace stoker::ops {
namespace {

void infer_loss(const Call& call, std::span<TensorSpec> outputs) {
  const auto& options = call.options<CrossEntropyOptions>();
  const Tensor& logits = call.input(0);
  require(logits.rank() == 2, "logits must be [rows, classes], got {}", logits.shape());
  const Dims rows{logits.shape()[0]};
  expect_dtype("target", call.input(1), kIndices);
  expect_shape("target", call.input(1), rows);
  const DType dtype = options.out_dtype.value_or(logits.dtype());
  require(dtype == logits.dtype() || dtype == DType::f32,
          "out_dtype must be f32 or that of the logits, {}, got {}", logits.dtype(), dtype);
  outputs[0] = {dtype, options.reduction == LossReduction::none ? rows : Dims{}};
  if (outputs.size() == 1) return;

  const Tensor& scales = call.input(2);
  expect_dtype("grad_scale", scales, kFloats);
  expect_one_form("grad_scale", scales, options.grad_scale.scalar, {});
  require(!scales.defined() || scales.numel() == 1 || scales.shape() == rows,
          "grad_scale must have one element or the shape {}, got {}", rows, scales.shape());
  outputs[1] = {logits.dtype(), logits.shape()};
}

void reference_loss(Inputs inputs, const void* erased, Outputs outputs) {
  const auto& options = options_of<CrossEntropyOptions>(erased);
  const std::vector<Exact>& targets = inputs[1].values;
  const auto classes = static_cast<std::size_t>(inputs[0].shape[1]);
  const auto ignored = static_cast<Exact>(options.ignore_index);
  const auto counted =
      static_cast<Exact>(std::ssize(targets) - std::ranges::count(targets, ignored));
  const Exact divisor = options.reduction == LossReduction::mean ? counted : 1;
  if (divisor == 0 && !options.zero_if_empty) outputs[0].values[0] = kNan;

  for (std::size_t r = 0; r < targets.size(); ++r) {
    if (targets[r] == ignored) continue;
    const auto target = static_cast<std::size_t>(targets[r]);
    const auto row = std::span(inputs[0].values).subspan(r * classes, classes);
    const Exact largest = std::ranges::max(row);
    Exact total = 0;
    for (const Exact logit : row) total += std::exp(logit - largest);
    outputs[0].values[options.reduction == LossReduction::none ? r : 0] +=
        (std::log(total) - (row[target] - largest)) / divisor;
    if (outputs.size() == 1) continue;
    const Exact scale = option_value(inputs[2], options.grad_scale, r) / divisor;
    for (std::size_t j = 0; j < classes; ++j) {
      outputs[1].values[r * classes + j] =
          (std::exp(row[j] - largest) / total - (j == target ? 1 : 0)) * scale;
    }
  }
}

Sample loss_sample(const Signature& dtypes, const Dims& shape, CrossEntropyOptions options = {},
                   DType indices = DType::i64) {
  if (dtypes[1] != dtypes[0]) options.out_dtype = dtypes[1];
  Sample result = sample(
      {random_input(dtypes[0], shape, 3), index_input(indices, {shape[0]}, shape[1])}, options);
  for (SampleInput& input : result.inputs) input.batched = options.reduction == LossReduction::none;
  return result;
}

Samples loss_samples(const Signature& dtypes, bool with_grad) {
  using enum LossReduction;
  const DType t = dtypes[0];
  Samples samples{loss_sample(dtypes, {70, 40}, {.ignore_index = 7, .grad_scale = 64.0}),
                  loss_sample(dtypes, {5, 1031}, {.reduction = none}),
                  loss_sample(dtypes, {8, 3}, {.reduction = none}),
                  loss_sample(dtypes, {300, 5}, {.reduction = sum}, DType::u32),
                  loss_sample(dtypes, {2, 3}, {.zero_if_empty = true}),
                  loss_sample(dtypes, {0, 3})};
  samples[0].inputs[1] = with_value(samples[0].inputs[1], 3, 7);
  if (with_grad) samples[1].inputs.push_back(batched(random_input(DType::f32, {5})));
  samples[2].inputs = {
      fixed_input(t, {8, 3},
                  {1, -kInfinity, 2, -kInfinity, -kInfinity, -kInfinity, 1,     kNan,  2,
                   0, kInfinity,  1, 9000,       9008,       -9000,      -9000, -9008, -9016,
                   1, -kInfinity, 2, kNan,       kInfinity,  0}),
      fixed_input(DType::i64, {8}, {0, 0, 0, 0, 0, 1, 1, -100})};
  samples[4].inputs[1] = fixed_input(DType::i64, {2}, {-100});
  // Rows too long for a GPU's registers, and then for its shared memory.
  if (t == dtypes[1]) samples.push_back(loss_sample(dtypes, {1, 70000}, {.grad_scale = 64.0}));
  return samples;
}

Operator cross_entropy(bool with_grad) {
  Operator op{
      .name = "cross_entropy",
      .summary = "logsumexp(row) - row[target] for each row of logits, or their sum or mean",
      .inputs = {{"logits"}, {.name = "target", .keyed = false}},
      .outputs = {"loss"},
      .parameters = {parameter("reduction", &CrossEntropyOptions::reduction),
                     parameter("ignore_index", &CrossEntropyOptions::ignore_index),
                     parameter("zero_if_empty", &CrossEntropyOptions::zero_if_empty),
                     parameter("out_dtype", &CrossEntropyOptions::out_dtype)},
      .make_options = make_options<CrossEntropyOptions>,
      .signatures = uniform_signatures(kFloats, 2),
      .infer = infer_loss,
      .reference = reference_loss,
      .error_limit = summation_bound,
      .samples = [with_grad](const Signature& t) { return loss_samples(t, with_grad); },
      .benchmarks = [](const Signature& t) -> Samples {
        return {loss_sample(t, {512, 49152}), loss_sample(t, {65536, 128})};
      }};
  for (const DType dtype : kFloats) {
    if (dtype != DType::f32) op.signatures.push_back({dtype, DType::f32});
  }
  if (!with_grad) return op;
  op.name = "cross_entropy_with_grad";
  op.summary = "cross_entropy, and its gradient times `grad_scale`";
  op.inputs.push_back(optional_input("grad_scale"));
  op.outputs.emplace_back("dlogits");
  op.parameters.push_back(parameter("grad_scale", &CrossEntropyOptions::grad_scale));
  op.aliasing = experimental::Aliasing::exact;
  return op;
}

}  // namespace

LossCall::LossCall(const Call& call)
    : logits(call.input(0)),
      target(call.input(1)),
      scales(call.inputs.size() > 2 ? call.input(2) : left_out()),
      loss(call.output(0)),
      dlogits(call.outputs.size() > 1 ? call.output(1) : left_out()),
      options(call.options<CrossEntropyOptions>()),
      rows(logits.shape()[0]),
      classes(logits.shape()[1]),
      scale_step(scales.numel() > 1 ? scales.strides()[0] : 0),
      scale(options.grad_scale.scalar.value_or(1)) {}

std::vector<Operator> loss_operators() { return {cross_entropy(false), cross_entropy(true)}; }

}  // namespace stoker::ops
