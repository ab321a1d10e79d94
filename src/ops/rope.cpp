#include "ops/attention.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

void infer(const Call& call, std::span<TensorSpec> outputs) {
  const RopeCall rope(call);
  const Dims& x = rope.x.shape();
  const Dims& table = rope.cos.shape();
  require(x.size() >= 2, "{} must be [..., S, D], got {}", call.op->inputs[0].name, x);
  require(table.size() == 2 && table[1] % 2 == 0 && table[1] <= x[-1],
          "cos must be [S, R] with R even and at most {}, got {}", x[-1], table);
  expect_shape("sin", rope.sin, table);
  expect_dtype("sin", rope.sin, std::array{rope.cos.dtype()});
  expect_dtype("positions", rope.positions, kIndices);
  if (!rope.positions.defined()) {
    require(table[0] == x[-2],
            "without positions, the tables need one row for each of x's {}, got {}", x[-2],
            table[0]);
  } else {
    const bool per_sequence = rope.positions.rank() == 2 && x.size() > 2;
    expect_shape("positions", rope.positions, per_sequence ? Dims{x[0], x[-2]} : Dims{x[-2]});
  }
  outputs[0] = {rope.x.dtype(), x};
}

void infer_backward(const Call& call, std::span<TensorSpec> outputs) {
  infer(call, outputs);
  const Tensor& g = call.input(0);
  const Tensor& x = call.input(1);
  const Tensor& cos = call.input(2);
  expect_shape("x", x, g.shape());
  expect_dtype("x", x, std::array{g.dtype()});
  if (outputs.size() == 1) return;
  require(x.defined(), "the tables' gradients need x; give it, or switch off parameter_grads");
  outputs[1] = outputs[2] = {cos.dtype(), cos.shape()};
}

/// y[own] = x[own] * cos[entry] + sign * x[partner] * sin[entry], in row-major indices.
struct Turn {
  std::int64_t own;
  std::int64_t partner;
  std::int64_t entry;
  Exact sign;
};

/// Of each element that does not pass through. `tables` are cos, sin and the positions.
std::vector<Turn> turns_of(const Dims& shape, Inputs tables, bool interleaved) {
  const Array& positions = tables[2];
  const std::int64_t rotated = tables[0].shape[1];
  const std::int64_t apart = interleaved ? 1 : rotated / 2;
  std::vector<Turn> turns;
  for (std::int64_t i = 0; i < element_count(shape); ++i) {
    const Dims at = position_of(i, shape);
    if (at[-1] >= rotated) continue;
    const std::int64_t row = given(positions)
                                 ? static_cast<std::int64_t>(element_at(positions, {at[0], at[-2]}))
                                 : at[-2];
    const bool first = interleaved ? at[-1] % 2 == 0 : at[-1] < apart;
    turns.push_back({i, first ? i + apart : i - apart, row * rotated + at[-1], first ? -1.0L : 1});
  }
  return turns;
}

void reference(Inputs inputs, const void* options, Outputs outputs) {
  const std::vector<Exact>& x = inputs[0].values;
  outputs[0].values = x;
  for (const auto& [own, partner, entry, sign] :
       turns_of(inputs[0].shape, inputs.subspan(1), options_of<RopeOptions>(options).interleaved)) {
    outputs[0].values[own] =
        x[own] * inputs[1].values[entry] + sign * x[partner] * inputs[2].values[entry];
  }
}

void backward_reference(Inputs inputs, const void* options, Outputs outputs) {
  const std::vector<Exact>& g = inputs[0].values;
  const std::vector<Exact>& x = inputs[1].values;
  const std::vector<Turn> turns = turns_of(inputs[0].shape, inputs.subspan(2),
                                           options_of<RopeBackwardOptions>(options).interleaved);
  std::vector<Exact>& dx = outputs[0].values;
  dx = g;
  for (const Turn& turn : turns) dx[turn.own] *= inputs[2].values[turn.entry];
  for (const auto& [own, partner, entry, sign] : turns) {
    dx[partner] += sign * g[own] * inputs[3].values[entry];
    if (outputs.size() == 1) continue;
    outputs[1].values[entry] += g[own] * x[own];
    outputs[2].values[entry] += sign * g[own] * x[partner];
  }
}

Sample rope_sample(const Signature& dtypes, const Dims& x, const Dims& table, bool interleaved,
                   SampleInput positions = {}) {
  SampleInput values = random_input(dtypes[0], x);
  values.batched = x.size() > 2;
  return sample({values, random_input(dtypes[1], table), random_input(dtypes[1], table),
                 std::move(positions)},
                RopeOptions{interleaved});
}

/// The forward's x serves as g.
Sample backward_sample(const Sample& forward, bool parameter_grads) {
  std::vector<SampleInput> inputs = forward.inputs;
  inputs.insert(inputs.begin() + 1, parameter_grads ? inputs[0] : SampleInput{});
  // The tables' gradients are sums over the batch.
  for (SampleInput& input : inputs) input.batched &= !parameter_grads;
  const bool interleaved = options_of<RopeOptions>(forward.options.get()).interleaved;
  return sample(inputs, RopeBackwardOptions{interleaved, {}, parameter_grads});
}

Operator backward_record(const Operator& forward) {
  using Options = RopeBackwardOptions;
  return {
      .name = "rope_backward",
      .summary = "The gradients of rope. Only those of the tables need x",
      .inputs = {{"g"},
                 {.name = "x", .keyed = false, .optional = true},
                 forward.inputs[1],
                 forward.inputs[2],
                 forward.inputs[3]},
      .outputs = {"dx", "dcos", "dsin"},
      .outputs_asked = [](const Call& call) -> std::size_t {
        return call.options<Options>().parameter_grads ? 3 : 1;
      },
      .parameters = {parameter("interleaved", &Options::interleaved),
                     parameter("parameter_grads", &Options::parameter_grads)},
      .make_options = make_options<Options>,
      .signatures = forward.signatures,
      .aliasing = experimental::Aliasing::exact,
      .infer = infer_backward,
      .reference = backward_reference,
      .error_limit = summation_bound,
      .samples =
          [forward_samples = forward.samples](const Signature& t) {
            Samples samples;
            for (const Sample& one : forward_samples(t)) {
              samples.push_back(backward_sample(one, true));
              if (one.inputs[0].shape.size() == 4) samples.push_back(backward_sample(one, false));
            }
            samples.push_back(backward_sample(rope_sample(t, {0, 3, 8}, {3, 8}, false), true));
            return samples;
          },
      .benchmarks = [forward_benchmarks = forward.benchmarks](const Signature& t) -> Samples {
        return {backward_sample(forward_benchmarks(t).front(), false)};
      },
  };
}

Operator forward_record() {
  std::vector<Signature> signatures = uniform_signatures(kFloats, 3);
  for (const DType dtype : {DType::f64, DType::f16, DType::bf16}) {
    signatures.push_back({dtype, DType::f32, dtype});
  }
  return {
      .name = "rope",
      .summary = "Rotary position embedding, from tables of cosines and sines",
      .inputs = {{"x"},
                 {"cos"},
                 {.name = "sin", .keyed = false},
                 {.name = "positions", .keyed = false, .optional = true}},
      .parameters = {parameter("interleaved", &RopeOptions::interleaved)},
      .make_options = make_options<RopeOptions>,
      .signatures = signatures,
      .aliasing = experimental::Aliasing::exact,
      .infer = infer,
      .reference = reference,
      .error_limit = summation_bound,
      .samples = [](const Signature& t) -> Samples {
        return {rope_sample(t, {2, 3, 5, 64}, {5, 64}, false),
                rope_sample(t, {7, 38}, {7, 38}, true),
                rope_sample(t, {4, 3, 128}, {20, 128}, true, index_input(DType::i32, {3}, 20)),
                rope_sample(t, {3, 2, 4, 27}, {9, 10}, false,
                            batched(index_input(DType::i64, {3, 4}, 9))),
                rope_sample(t, {2, 1, 24}, {6, 8}, true, index_input(DType::u32, {1}, 6)),
                rope_sample(t, {2, 0, 8}, {0, 8}, false)};
      },
      .benchmarks = [](const Signature& t) -> Samples {
        return {rope_sample(t, {40, 2048, 128}, {2048, 128}, false)};
      },
  };
}

}  // namespace

std::vector<Operator> rope_operators() {
  const Operator forward = forward_record();
  return {forward, backward_record(forward)};
}

}  // namespace stoker::ops
