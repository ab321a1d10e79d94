// The gradients of the softmaxes and the norms.
#include "ops/norm_backward.hpp"

#include <cmath>

#include "core/left_out.hpp"
#include "ops/norm.hpp"
#include "ops/training.hpp"

namespace stoker::ops {
namespace {

template <bool kLog>
void reference_softmax(Inputs inputs, const void* options, Outputs outputs) {
  const std::vector<Exact>& g = inputs[0].values;
  const std::vector<Exact>& y = inputs[1].values;
  const Dims& shape = outputs[0].shape;
  const int axis = resolve_axis(options_of<SoftmaxOptions>(options).dim, shape);
  for (const std::vector<std::int64_t>& line : lines_along(axis, shape)) {
    Exact sum = 0;
    for (const std::int64_t i : line) sum += kLog ? g[i] : g[i] * y[i];
    for (const std::int64_t i : line) {
      outputs[0].values[i] = kLog ? g[i] - std::exp(y[i]) * sum : y[i] * (g[i] - sum);
    }
  }
}

/// y is of the size that a softmax along `dim` gives.
template <bool kLog>
Sample softmax_sample(DType dtype, const Dims& shape, int dim = -1) {
  const SampleInput y{dtype, shape, [length = shape[dim]](Random& random, std::int64_t) {
                        const Exact share = (random.uniform() + 0.5) / static_cast<Exact>(length);
                        return kLog ? std::log(share) : share;
                      }};
  Sample result = sample({random_input(dtype, shape, 64), y}, SoftmaxOptions{dim});
  for (SampleInput& input : result.inputs) input.batched = shape.size() > 1 && dim != 0;
  return result;
}

template <bool kLog>
Samples softmax_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  Samples samples{softmax_sample<kLog>(t, {5, 1031}), softmax_sample<kLog>(t, {3, 40}),
                  softmax_sample<kLog>(t, {3, 19, 7}, 1), softmax_sample<kLog>(t, {33, 72}, 0),
                  softmax_sample<kLog>(t, {4, 0})};
  samples[1].inputs[0] = with_value(samples[1].inputs[0], 41, kNan);
  samples[1].inputs[1] = with_value(samples[1].inputs[1], 2, kLog ? -kInfinity : 0);
  // Lines so long that they are cut up, which both operators do alike.
  if (!kLog && (t == DType::f32 || t == DType::bf16)) {
    samples.push_back(softmax_sample<kLog>(t, {66008}));
    samples.push_back(softmax_sample<kLog>(t, {4200, 8}, 0));
  }
  return samples;
}

template <bool kLog>
Operator softmax_backward() {
  return {
      .name = kLog ? "log_softmax_backward" : "softmax_backward",
      .summary = kLog ? "g - exp(y) * sum(g) along one axis, where y is log_softmax's output"
                      : "y * (g - sum(g * y)) along one axis, where y is softmax's output",
      .inputs = {{"g"}, {"y"}},
      .outputs = {"dx"},
      .parameters = {parameter("dim", &SoftmaxOptions::dim)},
      .make_options = make_options<SoftmaxOptions>,
      .signatures = uniform_signatures(kFloats, 3),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            const Tensor& y = call.input(1);
            expect_shape("g", call.input(0), y.shape());
            resolve_axis(call.options<SoftmaxOptions>().dim, y.shape());
            outputs[0] = {y.dtype(), y.shape()};
          },
      .reference = reference_softmax<kLog>,
      .error_limit = summation_bound,
      .samples = softmax_samples<kLog>,
      .benchmarks = [](const Signature& t) -> Samples {
        return {softmax_sample<kLog>(t[0], {4096, 4096}), softmax_sample<kLog>(t[0], {131072, 128}),
                softmax_sample<kLog>(t[0], {4096, 4096}, 0)};
      },
  };
}

template <bool kCentred>
void reference_norm(Inputs inputs, const void* options, Outputs outputs) {
  const std::vector<Exact>& g = inputs[0].values;
  const std::vector<Exact>& x = inputs[1].values;
  for (const std::vector<std::int64_t>& row : lines_along(-1, inputs[1].shape)) {
    const auto mean_of = [&](const auto& term) {
      Exact sum = 0;
      for (std::size_t j = 0; j < row.size(); ++j) sum += term(j);
      return sum / static_cast<Exact>(row.size());
    };
    const Exact centre = kCentred ? mean_of([&](auto j) { return x[row[j]]; }) : 0;
    const Exact variance = mean_of([&](auto j) { return std::pow(x[row[j]] - centre, 2); });
    const Exact r = 1 / std::sqrt(variance + options_of<NormBackwardOptions>(options).eps);
    const auto z = [&](auto j) { return (x[row[j]] - centre) * r; };
    const auto u = [&](auto j) { return g[row[j]] * (given(inputs[2]) ? inputs[2].values[j] : 1); };
    const Exact shift = kCentred ? mean_of(u) : 0;
    const Exact slope = mean_of([&](auto j) { return u(j) * z(j); });
    for (std::size_t j = 0; j < row.size(); ++j) {
      outputs[0].values[row[j]] =
          r * (u(j) - shift - z(j) * slope) + (given(inputs[3]) ? inputs[3].values[row[j]] : 0);
      if (outputs.size() > 1) outputs[1].values[j] += g[row[j]] * z(j);
      if (outputs.size() > 2) outputs[2].values[j] += g[row[j]];
    }
  }
}

Sample norm_sample(DType dtype, const Dims& shape, std::optional<DType> weight,
                   bool residual = false, const NormBackwardOptions& options = {1e-3}) {
  SampleInput rows = random_input(dtype, shape, 3);
  rows.batched = !weight || !options.parameter_grads;
  return sample({rows, rows, weight ? random_input(*weight, {shape[-1]}) : SampleInput{},
                 residual ? rows : SampleInput{}},
                options);
}

Samples norm_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  const DType other = t == DType::f64 ? t : t == DType::f32 ? DType::bf16 : DType::f32;
  Samples samples{norm_sample(t, {21, 576}, t, true),
                  norm_sample(t, {2, 75, 67}, other),
                  norm_sample(t, {3, 8200}, t),
                  norm_sample(t, {3, 128}, other, false, {.parameter_grads = false}),
                  norm_sample(t, {9, 1}, {}, false, {.eps = 4}),
                  norm_sample(t, {2, 4}, {}),
                  norm_sample(t, {0, 8}, t),
                  norm_sample(t, {3, 0}, t)};
  samples[3].inputs[1] = with_value(samples[3].inputs[1], 141, kNan);
  samples[5].inputs[1] = batched(fixed_input(t, {2, 4}, {40000, 40001, 40002, 40003}));
  return samples;
}

template <bool kCentred>
void infer_norm(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& x = call.input(1);
  const Tensor& weight = call.input(2);
  NormCall{x, call.input(3), weight, left_out(), call.options<NormBackwardOptions>().eps, kCentred}
      .check();
  expect_shape("g", call.input(0), x.shape());
  expect_dtype("residual", call.input(3), std::array{x.dtype()});
  std::ranges::fill(outputs, TensorSpec{weight.dtype(), weight.shape()});
  outputs[0] = {x.dtype(), x.shape()};
}

template <bool kCentred>
Operator norm_backward() {
  using Names = std::vector<std::string>;
  return {
      .name = kCentred ? "layer_norm_backward" : "rms_norm_backward",
      .summary = text("The gradients of {}, with `residual` added to dx",
                      kCentred ? "layer_norm" : "rms_norm"),
      .inputs = {{"g"}, {"x"}, optional_input("weight"), optional_input("residual")},
      .outputs = kCentred ? Names{"dx", "dweight", "dbias"} : Names{"dx", "dweight"},
      .outputs_asked = [](const Call& call) -> std::size_t {
        const bool all =
            call.input(2).defined() && call.options<NormBackwardOptions>().parameter_grads;
        return all ? call.op->outputs.size() : 1;
      },
      .parameters = {parameter("eps", &NormBackwardOptions::eps),
                     parameter("parameter_grads", &NormBackwardOptions::parameter_grads)},
      .make_options = make_options<NormBackwardOptions>,
      .signatures = uniform_signatures(kFloats, 3),
      .aliasing = experimental::Aliasing::exact,
      .infer = infer_norm<kCentred>,
      .reference = reference_norm<kCentred>,
      .error_limit = summation_bound,
      .samples = norm_samples,
      .benchmarks = [](const Signature& t) -> Samples {
        return {norm_sample(t[0], {16384, 576}, t[0]), norm_sample(t[0], {4096, 4096}, t[0]),
                norm_sample(t[0], {131072, 128}, t[0])};
      },
  };
}

}  // namespace

NormBackwardCall::NormBackwardCall(const Call& call, bool is_centred)
    : g(call.input(0)),
      x(call.input(1)),
      weight(call.input(2)),
      residual(call.input(3)),
      dx(call.output(0)),
      dweight(call.outputs.size() > 1 ? call.output(1) : left_out()),
      dbias(call.outputs.size() > 2 ? call.output(2) : left_out()),
      eps(call.options<NormBackwardOptions>().eps),
      centred(is_centred) {}

std::vector<Operator> norm_backward_operators() {
  return {softmax_backward<false>(), softmax_backward<true>(), norm_backward<false>(),
          norm_backward<true>()};
}

}  // namespace stoker::ops
