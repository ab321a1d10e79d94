#include "ops/attention.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

void infer(const Call& call, std::span<TensorSpec> outputs) {
  const RopeCall rope(call);
  const Dims& x = rope.x.shape();
  const Dims& table = rope.cos.shape();
  require(x.size() >= 2, "x must be [..., S, D], got {}", x);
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

void reference(Inputs inputs, const void* options, Outputs outputs) {
  const Array& x = inputs[0];
  const Array& positions = inputs[3];
  const std::int64_t rotated = inputs[1].shape[1];
  const bool interleaved = options_of<RopeOptions>(options).interleaved;
  const std::int64_t apart = interleaved ? 1 : rotated / 2;
  outputs[0].values = x.values;
  for (std::int64_t i = 0; i < std::ssize(x.values); ++i) {
    const Dims at = position_of(i, x.shape);
    if (at[-1] >= rotated) continue;
    const std::int64_t row = given(positions)
                                 ? static_cast<std::int64_t>(element_at(positions, {at[0], at[-2]}))
                                 : at[-2];
    const bool first_of_pair = interleaved ? at[-1] % 2 == 0 : at[-1] < apart;
    const Exact partner = first_of_pair ? -x.values[i + apart] : x.values[i - apart];
    outputs[0].values[i] = x.values[i] * element_at(inputs[1], {row, at[-1]}) +
                           partner * element_at(inputs[2], {row, at[-1]});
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

}  // namespace

std::vector<Operator> rope_operators() {
  std::vector<Signature> signatures = uniform_signatures(kFloats, 3);
  for (const DType dtype : {DType::f64, DType::f16, DType::bf16}) {
    signatures.push_back({dtype, DType::f32, dtype});
  }
  return {{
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
  }};
}

}  // namespace stoker::ops
