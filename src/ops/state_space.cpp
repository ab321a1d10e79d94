#include "ops/state_space.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

using experimental::Input;
using Index = std::int64_t;

/// The dtype of x alone keys a row.
Input like_x(std::string name, bool optional = false) {
  return {.name = std::move(name), .keyed = false, .optional = optional};
}

void expect_rank(const Call& call, std::size_t index, int rank, std::string_view axes) {
  require(call.input(index).rank() == rank, "{} must have the shape {}, got {}",
          call.op->inputs[index].name, axes, call.input(index).shape());
}

/// Each input has its shape, and the dtype of the first.
void expect_inputs(const Call& call, std::initializer_list<Dims> shapes) {
  for (std::size_t index = 0; const Dims& shape : shapes) {
    const std::string& name = call.op->inputs[index].name;
    expect_shape(name, call.input(index), shape);
    expect_dtype(name, call.input(index++), std::array{call.input(0).dtype()});
  }
}

void infer_conv(const Call& call, std::span<TensorSpec> outputs) {
  expect_rank(call, 0, 3, "[B, C, L]");
  expect_rank(call, 1, 2, "[C, K]");
  const Dims& x = call.input(0).shape();
  const Index taps = call.input(1).shape()[1];
  require(taps > 0, "w must have at least one tap, got {}", call.input(1).shape());
  expect_inputs(call, {x, {x[1], taps}, {x[1]}, {x[0], x[1], taps - 1}});
  outputs[0] = {call.input(0).dtype(), x};
}

void reference_conv(Inputs inputs, const void* options, Outputs outputs) {
  const Array& x = inputs[0];
  const Index steps = x.shape[2];
  const Index taps = inputs[1].shape[1];
  for (Index row = 0; row < x.shape[0] * x.shape[1]; ++row) {
    const Index channel = row % x.shape[1];
    std::vector<Exact> z(taps - 1);
    if (given(inputs[3])) std::copy_n(&inputs[3].values[row * (taps - 1)], taps - 1, z.begin());
    for (Index t = 0; t < steps; ++t) {
      z.push_back(x.values[row * steps + t]);
      Exact sum = given(inputs[2]) ? inputs[2].values[channel] : 0;
      for (Index k = 0; k < taps; ++k) sum += inputs[1].values[channel * taps + k] * z[t + k];
      if (options_of<CausalConv1dOptions>(options).silu) sum /= 1 + std::exp(-sum);
      outputs[0].values[row * steps + t] = sum;
    }
  }
}

/// A `full` sample has a bias, a history and SiLU.
Sample conv_sample(DType t, const Dims& x, Index taps, bool full) {
  Sample result = sample({batched(random_input(t, x)), random_input(t, {x[1], taps})},
                         CausalConv1dOptions{full});
  if (full) {
    result.inputs.push_back(random_input(t, {x[1]}));
    result.inputs.push_back(batched(random_input(t, {x[0], x[1], taps - 1})));
  }
  return result;
}

Operator causal_conv1d() {
  return {
      .name = "causal_conv1d",
      .summary = "Each channel of x [B, C, L] convolved over its last K steps, with optional SiLU",
      .inputs = {{"x"}, like_x("w"), like_x("bias", true), like_x("history", true)},
      .parameters = {parameter("silu", &CausalConv1dOptions::silu)},
      .make_options = make_options<CausalConv1dOptions>,
      .signatures = uniform_signatures(kFloats, 2),
      .infer = infer_conv,
      .cost = [](const Call& call) -> Cost {
        return {2 * static_cast<double>(call.output().numel() * call.input(1).shape()[1]),
                bytes_moved(call)};
      },
      .reference = reference_conv,
      .error_limit = summation_bound,
      .samples =
          [](const Signature& dtypes) {
            const DType t = dtypes[0];
            Samples samples{
                conv_sample(t, {2, 3, 40}, 4, false),   conv_sample(t, {2, 19, 136}, 4, true),
                conv_sample(t, {1, 2, 2101}, 11, true), conv_sample(t, {3, 530, 1}, 4, true),
                conv_sample(t, {2, 5, 3}, 6, true),     conv_sample(t, {1, 3, 21}, 1, true),
                conv_sample(t, {2, 3, 0}, 4, true)};
            samples[0].inputs[0] =
                with_value(with_value(samples[0].inputs[0], 39, kNan), 90, kInfinity);
            return samples;
          },
      .benchmarks = [](const Signature& dtypes) -> Samples {
        return {conv_sample(dtypes[0], {1, 1536, 2048}, 4, true),
                conv_sample(dtypes[0], {1, 1536, 1}, 4, true)};
      }};
}

void infer_selective(const Call& call, std::span<TensorSpec> outputs) {
  expect_rank(call, 0, 3, "[B, L, D]");
  expect_rank(call, 2, 2, "[D, N]");
  const Dims& x = call.input(0).shape();
  const Index states = call.input(2).shape()[1];
  const Dims b{x[0], x[1], states};
  const Dims h{x[0], x[2], states};
  expect_inputs(call, {x, x, {x[2], states}, b, b, h});
  outputs[0] = {call.input(0).dtype(), x};
  outputs[1] = {call.input(0).dtype(), h};
}

void infer_ssd(const Call& call, std::span<TensorSpec> outputs) {
  const std::optional<Index>& chunk_size = call.options<SsdScanOptions>().chunk_size;
  require(chunk_size.has_value(), "chunk_size is required");
  require(*chunk_size > 0, "chunk_size must be positive, got {}", *chunk_size);
  expect_rank(call, 0, 4, "[B, L, H, P]");
  expect_rank(call, 3, 4, "[B, L, G, N]");
  const Dims& x = call.input(0).shape();
  const Index groups = call.input(3).shape()[2];
  const Index states = call.input(3).shape()[3];
  require(groups > 0 && x[2] % groups == 0, "the {} groups of b must divide the {} heads of x",
          groups, x[2]);
  const Dims b{x[0], x[1], groups, states};
  const Dims h{x[0], x[2], x[3], states};
  expect_inputs(call, {x, leading(x, 3), {x[2]}, b, b, h});
  outputs[0] = {call.input(0).dtype(), x};
  outputs[1] = {call.input(0).dtype(), h};
}

/// Each element of dt belongs to a run of x's channels: one in selective_scan, a head in ssd_scan.
void reference_scan(Inputs inputs, bool softplus, Outputs outputs) {
  const Array& x = inputs[0];
  const Array& a = inputs[2];
  const bool selective = x.shape.size() == 3;
  const Index runs = x.shape[2];
  const Index run_length = selective ? 1 : x.shape[3];
  const Index groups = selective ? 1 : inputs[3].shape[2];
  const Index states = inputs[3].shape[-1];
  if (given(inputs[5])) outputs[1].values = inputs[5].values;
  for (Index i = 0; i < std::ssize(x.values); ++i) {
    const Index run = i / run_length % runs;
    const Index token = i / run_length / runs;
    const Index h = ((token / x.shape[1] * runs + run) * run_length + i % run_length) * states;
    const Index b = (token * groups + run / (runs / groups)) * states;
    Exact delta = inputs[1].values[i / run_length];
    if (softplus && delta < 64) delta = std::log1p(std::exp(delta));
    const Exact head_decay = selective ? 0 : std::exp(delta * a.values[run]);
    for (Index n = 0; n < states; ++n) {
      const Exact decay = selective ? std::exp(delta * a.values[run * states + n]) : head_decay;
      Exact& state = outputs[1].values[h + n];
      state = decay * state + delta * inputs[3].values[b + n] * x.values[i];
      outputs[0].values[i] += state * inputs[4].values[b + n];
    }
  }
}

/// `sign` times numbers whose logarithms are spread evenly, as trained steps and rates are.
SampleInput spread_input(DType dtype, const Dims& shape, double least, double most,
                         double sign = 1) {
  return {dtype, shape, [=](Random& random, Index) -> Exact {
            return sign * least * std::pow(most / least, random.uniform());
          }};
}

Sample selective_sample(DType t, const Dims& x, Index states, bool softplus, bool has_h0) {
  const SampleInput b = batched(random_input(t, {x[0], x[1], states}));
  return sample({batched(random_input(t, x)),
                 batched(softplus ? random_input(t, x, 2) : spread_input(t, x, 1e-3, 0.3)),
                 spread_input(t, {x[2], states}, 0.1, 16, -1), b, b,
                 has_h0 ? batched(random_input(t, {x[0], x[2], states})) : SampleInput()},
                SelectiveScanOptions{softplus});
}

Samples selective_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  Samples samples{selective_sample(t, {2, 37, 3}, 16, true, false),
                  selective_sample(t, {2, 70, 21}, 16, true, true),
                  selective_sample(t, {1, 300, 3}, 16, false, true),
                  selective_sample(t, {3, 1, 270}, 16, true, true),
                  selective_sample(t, {2, 9, 5}, 13, false, false),
                  selective_sample(t, {1, 6, 3}, 70, true, true),
                  selective_sample(t, {2, 0, 3}, 16, false, true),
                  selective_sample(t, {0, 2, 3}, 16, false, true)};
  // Steps far out on both sides of softplus, and a NaN that must reach later steps only.
  samples[0].inputs[0] = with_value(with_value(samples[0].inputs[0], 10, 0), 60, kNan);
  samples[0].inputs[1] = with_value(with_value(samples[0].inputs[1], 10, 2000), 14, -2000);
  return samples;
}

Sample ssd_sample(DType t, const Dims& x, Index groups, Index states, bool has_h0) {
  const SampleInput b = batched(random_input(t, {x[0], x[1], groups, states}));
  return sample({batched(random_input(t, x)), batched(spread_input(t, leading(x, 3), 1e-3, 0.1)),
                 spread_input(t, {x[2]}, 0.1, 16, -1), b, b,
                 has_h0 ? batched(random_input(t, {x[0], x[2], x[3], states})) : SampleInput()},
                SsdScanOptions{256});
}

Samples ssd_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  Samples samples{
      ssd_sample(t, {1, 70, 1, 4}, 1, 12, true),    ssd_sample(t, {2, 131, 2, 4}, 1, 12, true),
      ssd_sample(t, {1, 65, 1, 68}, 1, 132, false), ssd_sample(t, {1, 64, 4, 4}, 2, 16, true),
      ssd_sample(t, {2, 19, 6, 5}, 3, 13, false),   ssd_sample(t, {3, 1, 4, 19}, 2, 13, true),
      ssd_sample(t, {2, 0, 2, 4}, 1, 12, true),     ssd_sample(t, {1, 64, 2, 4}, 1, 0, false)};
  // A step so long that it erases the state, and a NaN that must reach later steps only.
  Sample& hard = samples[0];
  hard.inputs[1] = with_value(hard.inputs[1], 3, 9000);
  for (Index p = 0; p < 4; ++p) hard.inputs[0] = with_value(hard.inputs[0], 3 * 4 + p, 0);
  hard.inputs[0] = with_value(hard.inputs[0], 41 * 4, kNan);
  return samples;
}

Operator scan(Operator op) {
  op.inputs = {{"x"}, like_x("dt"), like_x("a"), like_x("b"), like_x("c"), like_x("h0", true)};
  op.outputs = {"y", "h"};
  op.signatures = uniform_signatures(kFloats, 2);
  op.aliasing = experimental::Aliasing::exact;
  op.cost = [](const Call& call) -> Cost {
    // Two multiply-adds for each state and step, which is what the chunked form needs.
    return {4 * static_cast<double>(call.input(0).numel() * call.input(3).shape()[-1]),
            bytes_moved(call)};
  };
  op.error_limit = summation_bound;
  return op;
}

bool is_written_over(const Tensor& input, const Tensor& output) {
  return input.numel() > 0 && same_view(input, output);
}

constexpr int kAbsent = -1;

/// `axes` names the tensor's own axis for each of the four.
ScanOperand on_axes(const Tensor& tensor, const std::array<int, 4>& axes) {
  ScanOperand operand{tensor, {}};
  for (std::size_t i = 0; i < axes.size() && tensor.defined(); ++i) {
    if (axes[i] != kAbsent) operand.strides[i] = tensor.strides()[axes[i]];
  }
  return operand;
}

/// For the operands that selective_scan has without the axis of heads or groups.
ScanOperand by_step(const Tensor& tensor) {
  return on_axes(tensor,
                 tensor.rank() == 4 ? std::array{0, 1, 2, 3} : std::array{0, 1, kAbsent, 2});
}
ScanOperand by_state(const Tensor& tensor) {
  return on_axes(tensor,
                 tensor.rank() == 4 ? std::array{0, 1, 2, 3} : std::array{0, kAbsent, 1, 2});
}

}  // namespace

CausalConvCall::CausalConvCall(const Call& call)
    : x(call.input(0)),
      w(call.input(1)),
      bias(call.input(2)),
      history(call.input(3)),
      y(call.output()),
      silu(call.options<CausalConv1dOptions>().silu) {}

ScanCall::ScanCall(const Call& call)
    : selective(call.input(0).rank() == 3),
      softplus(selective && call.options<SelectiveScanOptions>().softplus),
      x(by_step(call.input(0))),
      dt(selective ? by_step(call.input(1)) : on_axes(call.input(1), {0, 1, 2, kAbsent})),
      y(by_step(call.output(0))),
      b(by_step(call.input(3))),
      c(by_step(call.input(4))),
      a(on_axes(call.input(2), selective ? std::array{kAbsent, kAbsent, 0, 1}
                                         : std::array{kAbsent, 0, kAbsent, kAbsent})),
      h0(by_state(call.input(5))),
      h(by_state(call.output(1))) {
  for (const Tensor* input : {&a.tensor, &b.tensor, &c.tensor, &h0.tensor}) {
    require(!is_written_over(*input, y.tensor), "y may be written over no input but x or dt");
  }
  for (const Tensor* input : {&x.tensor, &dt.tensor, &b.tensor, &c.tensor}) {
    require(!is_written_over(*input, h.tensor), "h may be written over no input but h0");
  }
}

std::vector<Operator> state_space_operators() {
  const Operator selective{
      .name = "selective_scan",
      .summary = "Mamba's scan: at each step h = exp(dt a) h + dt b x, and y = the sum of h c",
      .parameters = {parameter("softplus", &SelectiveScanOptions::softplus)},
      .make_options = make_options<SelectiveScanOptions>,
      .infer = infer_selective,
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            reference_scan(inputs, options_of<SelectiveScanOptions>(options).softplus, outputs);
          },
      .samples = selective_samples,
      .benchmarks = [](const Signature& t) -> Samples {
        return {selective_sample(t[0], {1, 2048, 1536}, 16, true, true),
                selective_sample(t[0], {1, 1, 1536}, 16, true, true)};
      }};
  const Operator ssd{.name = "ssd_scan",
                     .summary =
                         "Mamba-2's scan: h = exp(dt a) h + dt b x and y = the sum of h c, with "
                         "one dt and a per head",
                     .parameters = {parameter("chunk_size", &SsdScanOptions::chunk_size)},
                     .make_options = make_options<SsdScanOptions>,
                     .infer = infer_ssd,
                     .reference = [](Inputs inputs, const void*,
                                     Outputs outputs) { reference_scan(inputs, false, outputs); },
                     .samples = ssd_samples,
                     .benchmarks = [](const Signature& t) -> Samples {
                       return {ssd_sample(t[0], {1, 2048, 24, 64}, 1, 128, true),
                               ssd_sample(t[0], {1, 1, 24, 64}, 1, 128, true)};
                     }};
  return {causal_conv1d(), scan(selective), scan(ssd)};
}

}  // namespace stoker::ops
