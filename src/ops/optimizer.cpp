#include "ops/optimizer.hpp"

#include <cmath>

#include "ops/training.hpp"

namespace stoker::ops {
namespace {

template <class T>
void expect_option(std::string_view name, const Tensor& input, const ScalarOrTensor<T>& option,
                   std::span<const DType> dtypes) {
  expect_dtype(name, input, dtypes);
  expect_one_form(name, input, option.scalar, {});
  require(!input.defined() || input.numel() == 1, "{} must have one element, got the shape {}",
          name, input.shape());
}

void check_options(const AdamWPart& part, const AdamWOptions& options) {
  require(part.lr.defined() || options.lr.scalar, "the option `lr` is required");
  require(part.step.defined() || options.step.scalar, "the option `step` is required");
  expect_option("lr", part.lr, options.lr, kFloats);
  expect_option("step", part.step, options.step, kIndices);
  expect_option("grad_scale", part.grad_scale, options.grad_scale, kFloats);
  require(options.step.scalar.value_or(1) > 0, "step counts from 1, got {}",
          options.step.scalar.value_or(1));
  for (const auto& [name, value] : {std::pair{"lr", options.lr.scalar.value_or(0)},
                                    {"eps", options.eps},
                                    {"weight_decay", options.weight_decay}}) {
    require(value >= 0, "{} must not be negative, got {}", name, value);
  }
  for (const auto& [name, beta] : {std::pair{"beta1", options.beta1}, {"beta2", options.beta2}}) {
    require(beta >= 0 && beta < 1, "{} must be at least 0 and below 1, got {}", name, beta);
  }
}

void infer_adamw(const Call& call, std::span<TensorSpec> outputs) {
  const AdamWPart part = AdamWPart::of(call, 0);
  check_options(part, call.options<AdamWOptions>());
  for (std::size_t i = 1; i <= 4; ++i) {
    expect_shape(call.op->inputs[i].name, call.input(i), part.p.shape());
  }
  expect_dtype("rounded", part.rounded, kHalves);
  require(!part.rounded.defined() || part.p.dtype() == DType::f32,
          "only an f32 p can have a rounded copy, got {}", part.p.dtype());
  const std::array updated{&part.p, &part.m, &part.v, &part.rounded};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = {updated.at(i)->dtype(), part.p.shape()};
  }
}

void reference_adamw(Inputs inputs, const void* erased, Outputs outputs) {
  const auto& options = options_of<AdamWOptions>(erased);
  const Exact lr = option_value(inputs[5], options.lr);
  const Exact step = option_value(inputs[6], options.step);
  const Exact beta1 = options.beta1;
  const Exact beta2 = options.beta2;
  for (std::size_t i = 0; i < inputs[0].values.size(); ++i) {
    const Exact g = inputs[1].values[i] * option_value(inputs[7], options.grad_scale);
    const Exact m = outputs[1].values[i] = beta1 * inputs[2].values[i] + (1 - beta1) * g;
    const Exact v = outputs[2].values[i] = beta2 * inputs[3].values[i] + (1 - beta2) * g * g;
    const Exact spread = std::sqrt(v / (1 - std::pow(beta2, step))) + options.eps;
    outputs[0].values[i] = inputs[0].values[i] * (1 - lr * options.weight_decay) -
                           lr * m / (1 - std::pow(beta1, step)) / spread;
  }
  if (outputs.size() > 3) outputs[3].values = outputs[0].values;
}

/// With a rounded copy of that dtype, where p can have one.
Sample adamw_sample(const Signature& t, const Dims& shape, AdamWOptions options,
                    std::optional<DType> rounded = {}) {
  const SampleInput squares{
      t[3], shape, [](Random& random, std::int64_t) { return std::pow(random.normal(), 2); }};
  Sample result = sample({random_input(t[0], shape),
                          random_input(t[1], shape),
                          random_input(t[2], shape),
                          squares,
                          {}},
                         std::move(options));
  if (rounded && t[0] == DType::f32) result.inputs[4] = random_input(*rounded, shape);
  return result;
}

Samples adamw_samples(const Signature& t) {
  Samples samples{
      adamw_sample(t, {3, 1499}, {.lr = 0.25, .weight_decay = 0.5, .step = 3}, DType::bf16),
      adamw_sample(t, {2, 4}, {.beta2 = 0.95}, DType::f16),
      adamw_sample(t, {5}, {.lr = 0.5, .beta1 = 0, .step = 1, .grad_scale = 3.0}),
      adamw_sample(t, {}, {.lr = 1.0, .step = std::int64_t{1} << 40}),
      adamw_sample(t, {0, 2}, {.lr = 1.0, .step = 1})};
  for (SampleInput& input : samples[0].inputs) input.batched = static_cast<bool>(input.draw);
  samples[1].inputs.insert(samples[1].inputs.end(),
                           {fixed_input(DType::f32, {1}, {0.5}), fixed_input(DType::i32, {}, {7}),
                            fixed_input(DType::f32, {}, {0.25})});
  samples[2].inputs[1] = fixed_input(t[1], {5}, {0, kNan, kInfinity, 1, -2});
  samples[2].inputs[3] = fixed_input(t[3], {5}, {0});
  return samples;
}

std::vector<Signature> adamw_signatures() {
  constexpr DType kWide = DType::f32;
  std::vector<Signature> signatures = uniform_signatures(kFloats, 5);
  for (const DType half : kHalves) {
    signatures.push_back({half, half, kWide, kWide, half});
    signatures.push_back({kWide, half, kWide, kWide, kWide});
  }
  return signatures;
}

}  // namespace

std::vector<Operator> optimizer_operators() {
  return {{
      .name = "adamw_update",
      .summary = "A step of AdamW on p, m and v in place. `rounded` receives p as a half type",
      .inputs = {{"p"},
                 {"g"},
                 {"m"},
                 {"v"},
                 optional_input("rounded"),
                 optional_input("lr"),
                 optional_input("step"),
                 optional_input("grad_scale")},
      .outputs = {"p", "m", "v", "rounded"},
      .outputs_asked = [](const Call& call) -> std::size_t {
        return AdamWPart::of(call, 0).rounded.defined() ? 4 : 3;
      },
      .parameters = {parameter("lr", &AdamWOptions::lr), parameter("beta1", &AdamWOptions::beta1),
                     parameter("beta2", &AdamWOptions::beta2), parameter("eps", &AdamWOptions::eps),
                     parameter("weight_decay", &AdamWOptions::weight_decay),
                     parameter("step", &AdamWOptions::step),
                     parameter("grad_scale", &AdamWOptions::grad_scale)},
      .make_options = make_options<AdamWOptions>,
      .signatures = adamw_signatures(),
      .aliasing = experimental::Aliasing::updates,
      .infer = infer_adamw,
      .cost = [](const Call& call) -> Cost {
        const AdamWPart part = AdamWPart::of(call, 0);
        return {12 * static_cast<double>(part.p.numel()),
                bytes_moved(call) - static_cast<double>(byte_count(part.rounded))};
      },
      .reference = reference_adamw,
      .error_limit = summation_bound,
      .samples = adamw_samples,
      .benchmarks = [](const Signature& t) -> Samples {
        return {adamw_sample(t, {4096, 4096}, {.lr = 1e-4, .step = 10},
                             t[1] != t[0] ? std::optional(t[1]) : std::nullopt)};
      },
  }};
}

}  // namespace stoker::ops
