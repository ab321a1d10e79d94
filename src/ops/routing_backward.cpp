// The gradients that send each element of g back to where its value came from.
#include "ops/routing_backward.hpp"

#include <cmath>
#include <numeric>

#include "ops/movement.hpp"

namespace stoker::ops {
namespace {

/// The row-major positions of `shape`, counted from `first`.
Array numbered(const Dims& shape, Exact first) {
  Array numbers{DType::i64, shape, std::vector<Exact>(element_count(shape))};
  std::iota(numbers.values.begin(), numbers.values.end(), first);
  return numbers;
}

void reference_amax(Inputs inputs, const void* /*options*/, Outputs outputs) {
  const Array& g = inputs[0];
  const Array& x = inputs[1];
  const Array slices = numbered(g.shape, 0);
  std::vector<std::vector<std::int64_t>> members(g.values.size());
  for (std::int64_t i = 0; i < std::ssize(x.values); ++i) {
    members[static_cast<std::size_t>(element_at(slices, position_of(i, x.shape)))].push_back(i);
  }
  for (std::size_t slice = 0; slice < members.size(); ++slice) {
    Exact largest = -kInfinity;
    for (const std::int64_t i : members[slice]) {
      if (std::isnan(x.values[i]) || x.values[i] > largest) largest = x.values[i];
    }
    Exact ties = 0;
    for (const std::int64_t i : members[slice]) ties += x.values[i] == largest ? 1 : 0;
    for (const std::int64_t i : members[slice]) {
      outputs[0].values[i] = std::isnan(largest)      ? kNan
                             : x.values[i] == largest ? g.values[slice] / ties
                                                      : 0;
    }
  }
}

/// x has few distinct values, and so many ties.
Sample amax_sample(DType dtype, const Dims& shape, const Dims& reduced) {
  const SampleInput x{dtype, shape,
                      [](Random& random, std::int64_t) { return std::round(random.normal() * 2); }};
  Sample result{{random_input(dtype, reduced), x}};
  for (SampleInput& input : result.inputs) {
    input.batched = reduced.size() == shape.size() && reduced[0] == shape[0];
  }
  return result;
}

Samples amax_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  Samples samples{amax_sample(t, {5, 1032}, {5, 1}),   amax_sample(t, {33, 72}, {72}),
                  amax_sample(t, {3, 19, 7}, {19, 1}), amax_sample(t, {4, 3, 5, 8}, {3, 1, 8}),
                  amax_sample(t, {6, 3}, {6, 1}),      amax_sample(t, {0, 3}, {0, 1})};
  samples[1].inputs[1] = with_value(samples[1].inputs[1], 100, kNan);
  samples[4].inputs[1] =
      batched(fixed_input(t, {6, 3},
                          {1, kNan, 2, -kInfinity, -kInfinity, -kInfinity, 0, -0.0L, -1, kInfinity,
                           1, kInfinity, 0, ulp(t, 0), 0, kNan, kInfinity, kNan}));
  if (t == DType::f32 || t == DType::bf16) samples.push_back(amax_sample(t, {66008}, {}));
  return samples;
}

Operator amax_to_shape_backward() {
  return {
      .name = "amax_to_shape_backward",
      .summary = "Each element of g, shared equally by the elements of x that tie for its maximum",
      .inputs = {{"g"}, {"x"}},
      .outputs = {"dx"},
      .signatures = uniform_signatures(kFloats, 3),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            shared_axes(call);
            outputs[0] = {call.input(1).dtype(), call.input(1).shape()};
          },
      .reference = reference_amax,
      .error_limit = summation_bound,
      .samples = amax_samples,
      .benchmarks = [](const Signature& t) -> Samples {
        return {amax_sample(t[0], {4096, 4096}, {4096, 1}),
                amax_sample(t[0], {4096, 4096}, {4096})};
      },
  };
}

void infer_pad(const Call& call, std::span<TensorSpec> outputs) {
  const auto& options = call.options<PadOptions>();
  const Dims& padded = call.input(0).shape();
  Dims shape = padded;
  for (int axis = 0; axis < std::min<std::int64_t>(shape.size(), std::ssize(options.pads));
       ++axis) {
    const auto [before, after] = options.pads[axis];
    if (before < 0 || after < 0) continue;  // Refused below.
    require(before <= shape[axis] - after, "the pads ({}, {}) are wider than axis {} of g, {}",
            before, after, axis, padded);
    shape[axis] -= before + after;
  }
  padded_shape(shape, options);
  outputs[0] = {call.input(0).dtype(), shape};
}

/// Pads the positions themselves, to see where each element of g came from.
void reference_pad(Inputs inputs, const void* erased, Outputs outputs) {
  const Array& g = inputs[0];
  const Array origins = numbered(outputs[0].shape, 1);
  PadOptions options = options_of<PadOptions>(erased);
  options.value = 0;
  for (std::int64_t i = 0; i < std::ssize(g.values); ++i) {
    const auto origin =
        static_cast<std::size_t>(padded_value(origins, options, position_of(i, g.shape)));
    if (origin > 0) outputs[0].values[origin - 1] += g.values[i];
  }
}

Sample pad_sample(DType dtype, const Dims& x, const PadOptions& options) {
  return sample({random_input(dtype, padded_shape(x, options))}, options);
}

Samples pad_samples(const Signature& dtypes) {
  using enum PadMode;
  const DType t = dtypes[0];
  Samples samples{pad_sample(t, {3, 50}, {{{1, 2}, {19, 22}}, constant}),
                  pad_sample(t, {1, 3, 45}, {{{2, 1}, {0, 2}, {21, 3}}, replicate}),
                  pad_sample(t, {3, 48}, {{{2, 1}, {47, 20}}, reflect}),
                  pad_sample(t, {2, 3, 1100}, {{{0, 0}, {0, 0}, {301, 202}}, reflect}),
                  pad_sample(t, {2, 3}, {{{5, 3}, {40, 31}}, circular}),
                  pad_sample(t, {4, 3, 5}, {{{1, 2}, {0, 0}, {0, 0}}, circular}),
                  pad_sample(t, {}, {{}, constant})};
  samples[0].inputs[0] = with_value(samples[0].inputs[0], 100, kNan);
  samples[3].inputs[0].batched = true;
  return samples;
}

Operator pad_backward() {
  return {
      .name = "pad_backward",
      .summary = "Each element of g, added to the one that pad copied it from",
      .inputs = {{"g"}},
      .outputs = {"dx"},
      .parameters = border_parameters(),
      .make_options = make_options<PadOptions>,
      .signatures = uniform_signatures(kFloats, 2),
      .infer = infer_pad,
      .reference = reference_pad,
      .error_limit = summation_bound,
      .samples = pad_samples,
      .benchmarks = [](const Signature& t) -> Samples {
        return {pad_sample(t[0], {4096, 4096}, {{{3, 3}, {3, 3}}, PadMode::reflect})};
      },
  };
}

void infer_embedding(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& g = call.input(0);
  const Tensor& ids = call.input(1);
  const std::int64_t vocab = required(call.options<EmbeddingBackwardOptions>().vocab, "vocab");
  require(vocab > 0 || (vocab == 0 && ids.numel() == 0), "vocab must be positive, got {}", vocab);
  require(g.rank() >= 1, "g must have an axis along the table's rows");
  expect_dtype("ids", ids, kIndices);
  expect_shape("ids", ids, leading(g.shape(), g.rank() - 1));
  outputs[0] = {g.dtype(), {vocab, g.shape()[-1]}};
}

void reference_embedding(Inputs inputs, const void* options, Outputs outputs) {
  const auto& skipped = options_of<EmbeddingBackwardOptions>(options).padding_idx;
  const std::int64_t width = outputs[0].shape[1];
  for (std::int64_t i = 0; i < std::ssize(inputs[0].values); ++i) {
    const auto id = static_cast<std::int64_t>(inputs[1].values[i / width]);
    if (id != skipped) outputs[0].values[id * width + i % width] += inputs[0].values[i];
  }
}

Sample embedding_sample(DType dtype, const Dims& g, const EmbeddingBackwardOptions& options,
                        DType indices = DType::i64) {
  return sample(
      {random_input(dtype, g), index_input(indices, leading(g, g.size() - 1), *options.vocab)},
      options);
}

Samples embedding_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  Samples samples{embedding_sample(t, {2, 150, 32}, {400, 5}),
                  embedding_sample(t, {45, 17}, {9, -1}), embedding_sample(t, {7, 3}, {4, 2}),
                  embedding_sample(t, {0, 32}, {3})};
  // What is skipped may hold anything.
  for (const auto& [number, skipped] : {std::pair{0, 5}, {1, -1}, {2, 2}}) {
    std::vector<SampleInput>& inputs = samples[number].inputs;
    inputs = {with_value(inputs[0], 1, kNan), with_value(inputs[1], 0, skipped)};
  }
  return samples;
}

Operator embedding_backward() {
  return {
      .name = "embedding_backward",
      .summary = "A table of `vocab` rows, each the sum of the rows of g that have its id",
      .inputs = {{"g"}, {.name = "ids", .keyed = false}},
      .outputs = {"dtable"},
      .parameters = {parameter("vocab", &EmbeddingBackwardOptions::vocab),
                     parameter("padding_idx", &EmbeddingBackwardOptions::padding_idx)},
      .make_options = make_options<EmbeddingBackwardOptions>,
      .signatures = uniform_signatures(kFloats, 2),
      .infer = infer_embedding,
      .reference = reference_embedding,
      .error_limit = summation_bound,
      .samples = embedding_samples,
      .benchmarks = [](const Signature& t) -> Samples {
        return {embedding_sample(t[0], {512, 576}, {49152}),
                embedding_sample(t[0], {16384, 576}, {49152})};
      },
  };
}

}  // namespace

AxisSet shared_axes(const Call& call) {
  const ToShapeOptions options{call.input(0).shape()};
  return broadcast_axes(call.input(1).shape(), &options);
}

PaddedAxes padded_axes(const Call& call) {
  static_assert(static_cast<int>(PaddedAxis::circular) == static_cast<int>(PadMode::circular) &&
                static_cast<int>(PaddedAxis::reflect) == static_cast<int>(PadMode::reflect));
  const auto& options = call.options<PadOptions>();
  const Dims& shape = call.output().shape();
  const Dims steps = dense_strides(call.input(0).shape());
  PaddedAxes merged{.rank = 0, .axes = {{1, 0, 0, 1, PaddedAxis::constant}}};
  bool continues = false;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const auto [before, after] = options.pads[axis];
    const bool plain = before + after == 0;
    if (std::exchange(continues, plain) && plain) {
      merged.axes[merged.rank - 1].length *= shape[axis];
    } else {
      merged.axes[merged.rank++] = {
          shape[axis], before, after, steps[axis],
          plain ? PaddedAxis::constant : static_cast<PaddedAxis::Mode>(*options.mode)};
    }
  }
  merged.rank = std::max(merged.rank, 1);
  return merged;
}

std::vector<Operator> routing_backward_operators() {
  return {amax_to_shape_backward(), pad_backward(), embedding_backward()};
}

}  // namespace stoker::ops
