#include "ops/norm.hpp"

#include <algorithm>
#include <cmath>

#include "core/left_out.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

using experimental::Input;

Input affine_input(std::string name) {
  return {.name = std::move(name), .keyed = false, .optional = true};
}

void infer_norm(const NormCall& norm, std::span<TensorSpec> outputs) {
  norm.check();
  std::ranges::fill(outputs, TensorSpec{norm.x.dtype(), norm.x.shape()});
}

void normalise(const Array& x, const Array& weight, const Array& bias, bool centred,
               const void* options, Array& y) {
  for (const std::vector<std::int64_t>& row : lines_along(-1, x.shape)) {
    const auto width = static_cast<Exact>(row.size());
    Exact mean = 0;
    for (const std::int64_t i : row) mean += centred ? x.values[i] / width : 0;
    Exact variance = 0;
    for (const std::int64_t i : row) variance += std::pow(x.values[i] - mean, 2) / width;
    const Exact deviation = std::sqrt(variance + options_of<NormOptions>(options).eps);
    for (std::size_t j = 0; j < row.size(); ++j) {
      y.values[row[j]] =
          (x.values[row[j]] - mean) / deviation * (given(weight) ? weight.values[j] : 1) +
          (given(bias) ? bias.values[j] : 0);
    }
  }
}

/// `values` inputs of x's shape, then `affines` of its last extent if they have a dtype.
Sample norm_sample(DType dtype, const Dims& shape, int values, int affines,
                   std::optional<DType> affine_dtype) {
  Sample result = sample({}, NormOptions{1e-3});
  SampleInput value = random_input(dtype, shape, 3);
  value.batched = shape.size() > 1;
  result.inputs.assign(values, value);
  if (affine_dtype) {
    result.inputs.insert(result.inputs.end(), affines, random_input(*affine_dtype, {shape[-1]}));
  }
  return result;
}

Samples norm_samples(DType t, int values, int affines) {
  const DType other = t == DType::f64 ? t : t == DType::f32 ? DType::bf16 : DType::f32;
  Samples samples{norm_sample(t, {3, 3584}, values, affines, t),
                  norm_sample(t, {2, 5, 67}, values, affines, other),
                  norm_sample(t, {40, 128}, values, affines, other),
                  norm_sample(t, {66008}, values, 1, t),
                  norm_sample(t, {9, 1}, values, 0, {}),
                  norm_sample(t, {0, 8}, values, 0, {}),
                  norm_sample(t, {3, 0}, values, 0, {}),
                  norm_sample(t, {3, 40}, values, 0, {}),
                  norm_sample(t, {2, 4}, values, 0, {})};
  samples[7].inputs[0] = with_value(samples[7].inputs[0], 41, kNan);
  samples[8].inputs[0] = batched(fixed_input(t, {2, 4}, {40000, 40001, 40002, 40003}));
  return samples;
}

Operator norm(Operator op, NormCall (*operands)(const Call&), int values) {
  const int affines = static_cast<int>(op.inputs.size()) - values;
  op.parameters = {parameter("eps", &NormOptions::eps)};
  op.make_options = make_options<NormOptions>;
  op.signatures = uniform_signatures(kFloats, values + 1);
  op.aliasing = experimental::Aliasing::exact;
  op.infer = [operands](const Call& call, std::span<TensorSpec> outputs) {
    infer_norm(operands(call), outputs);
  };
  op.error_limit = summation_bound;
  op.samples = [=](const Signature& t) { return norm_samples(t[0], values, affines); };
  op.benchmarks = [=](const Signature& t) -> Samples {
    return {norm_sample(t[0], {1, 4096}, values, affines, t[0]),
            norm_sample(t[0], {4096, 4096}, values, affines, t[0]),
            norm_sample(t[0], {131072, 128}, values, affines, t[0])};
  };
  return op;
}

void reference_add_rms_norm(Inputs inputs, const void* options, Outputs outputs) {
  Array& sum = outputs[1];
  for (std::size_t i = 0; i < sum.values.size(); ++i) {
    sum.values[i] = round_to(sum.dtype, inputs[0].values[i] + inputs[1].values[i]);
  }
  normalise(sum, inputs[2], {}, false, options, outputs[0]);
}

template <bool kLog>
void reference_softmax(Inputs inputs, const void* options, Outputs outputs) {
  const Array& x = inputs[0];
  const int axis = resolve_axis(options_of<SoftmaxOptions>(options).dim, x.shape);
  for (const std::vector<std::int64_t>& line : lines_along(axis, x.shape)) {
    Exact largest = -kInfinity;
    for (const std::int64_t i : line) largest = std::max(largest, x.values[i]);
    Exact total = 0;
    for (const std::int64_t i : line) total += std::exp(x.values[i] - largest);
    for (const std::int64_t i : line) {
      const Exact score = x.values[i] - largest;
      outputs[0].values[i] = kLog ? score - std::log(total) : std::exp(score) / total;
    }
  }
}

Samples softmax_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  const std::vector<Exact> edges{1,    -kInfinity, 2,     -kInfinity, -kInfinity, -kInfinity,
                                 1,    kNan,       2,     0,          kInfinity,  1,
                                 9000, 9008,       -9000, -9000,      -9008,      -9016};
  const SampleInput edge_columns{t, {3, 24}, [edges](Random&, std::int64_t index) {
                                   return edges[index % 6 * 3 + index / 24];
                                 }};
  Samples samples{{{batched(random_input(t, {5, 1031}, 3))}},
                  {{batched(random_input(t, {2, 4096}, 2))}},
                  sample({batched(random_input(t, {3, 19, 7}))}, SoftmaxOptions{1}),
                  sample({random_input(t, {33, 72})}, SoftmaxOptions{0}),
                  {{fixed_input(t, {6, 3}, edges)}},
                  sample({edge_columns}, SoftmaxOptions{0}),
                  {{random_input(t, {4, 0})}}};
  if (t == DType::f32 || t == DType::bf16) {  // Lines so long that they are cut up.
    samples.push_back({{random_input(t, {66008}, 2)}});
    samples.push_back(sample({random_input(t, {4200, 8}, 2)}, SoftmaxOptions{0}));
  }
  return samples;
}

template <bool kLog>
Operator softmax() {
  return {
      .name = kLog ? "log_softmax" : "softmax",
      .summary = kLog ? "x minus the logarithm of the sum of exp(x) along one axis"
                      : "exp(x) over its sum along one axis",
      .inputs = {{"x"}},
      .parameters = {parameter("dim", &SoftmaxOptions::dim)},
      .make_options = make_options<SoftmaxOptions>,
      .signatures = uniform_signatures(kFloats, 2),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            const Tensor& x = call.input(0);
            resolve_axis(call.options<SoftmaxOptions>().dim, x.shape());
            outputs[0] = {x.dtype(), x.shape()};
          },
      .reference = reference_softmax<kLog>,
      .error_limit = summation_bound,
      .samples = softmax_samples,
      .benchmarks = [](const Signature& t) -> Samples {
        return {{{random_input(t[0], {4096, 4096})}},
                {{random_input(t[0], {131072, 128})}},
                sample({random_input(t[0], {4096, 4096})}, SoftmaxOptions{0})};
      },
  };
}

}  // namespace

NormCall NormCall::rms(const Call& call) {
  return {call.input(0), left_out(), call.input(1), left_out(), call.options<NormOptions>().eps,
          false};
}

NormCall NormCall::add_rms(const Call& call) {
  return {call.input(0), call.input(1), call.input(2), left_out(), call.options<NormOptions>().eps,
          false};
}

NormCall NormCall::layer(const Call& call) {
  return {call.input(0), left_out(), call.input(1), call.input(2), call.options<NormOptions>().eps,
          true};
}

void NormCall::check() const {
  require(x.rank() >= 1, "x must have an axis to normalise");
  require(eps >= 0, "eps must not be negative, got {}", eps);
  expect_shape("residual", residual, x.shape());
  for (const auto& [name, affine] : {std::pair{"weight", &weight}, {"bias", &bias}}) {
    if (!affine->defined()) continue;
    expect_shape(name, *affine, {x.shape()[-1]});
    const DType dtype = affine->dtype();
    require(dtype == x.dtype() || (dtype == DType::f32 && is_half(x.dtype())) ||
                (is_half(dtype) && x.dtype() == DType::f32),
            "{} is {}, but x is {}; only f32 and a half type may mix", name, dtype, x.dtype());
  }
}

std::vector<Operator> norm_operators() {
  const Operator rms{.name = "rms_norm",
                     .summary = "x over its root mean square along the last axis, times a weight",
                     .inputs = {{"x"}, affine_input("weight")},
                     .reference = [](Inputs inputs, const void* options, Outputs outputs) {
                       normalise(inputs[0], inputs[1], {}, false, options, outputs[0]);
                     }};
  const Operator add_rms{.name = "add_rms_norm",
                         .summary = "x + residual, and the rms_norm of that sum",
                         .inputs = {{"x"}, {"residual"}, affine_input("weight")},
                         .outputs = {"y", "sum"},
                         .reference = reference_add_rms_norm};
  const Operator layer{
      .name = "layer_norm",
      .summary = "x with mean 0 and variance 1 along the last axis, times a weight, plus a bias",
      .inputs = {{"x"}, affine_input("weight"), affine_input("bias")},
      .reference = [](Inputs inputs, const void* options, Outputs outputs) {
        normalise(inputs[0], inputs[1], inputs[2], true, options, outputs[0]);
      }};
  return {norm(rms, NormCall::rms, 1), norm(add_rms, NormCall::add_rms, 2),
          norm(layer, NormCall::layer, 1), softmax<false>(), softmax<true>()};
}

}  // namespace stoker::ops
