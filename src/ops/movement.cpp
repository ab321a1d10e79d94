#include "ops/movement.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kit.hpp"
#include "ops/quant.hpp"

namespace stoker::ops {
namespace {

Operator copy() {
  return {
      .name = "copy",
      .summary = "The same elements, bit for bit",
      .inputs = {{"x"}},
      .signatures = uniform_signatures(kAllDTypes, 2),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            outputs[0] = {call.input(0).dtype(), call.input(0).shape()};
          },
      .reference = [](Inputs inputs, const void*, Outputs outputs) { outputs[0] = inputs[0]; },
      .samples = [](const Signature& dtypes) -> Samples {
        const DType t = dtypes[0];
        return {{{batched(random_input(t, {3, 5, 67}))}},
                {{random_input(t, {2, 1, 2, 2, 1, 3, 2, 2})}},
                {{fixed_input(t, {4, 32}, special_values(t))}},
                {{random_input(t, {})}},
                {{random_input(t, {0, 3})}}};
      },
      .benchmarks = [](const Signature& dtypes) -> Samples {
        return {{{random_input(dtypes[0], {4096, 4096})}}};
      },
  };
}

Exact cast_value(Exact value, DType from, const CastOptions& options) {
  const DType to = *options.to;
  if (from == to) return value;
  if (is_integer(from) && is_integer(to)) return wrap_to(to, static_cast<WideInteger>(value));
  if (is_half(to) || to == DType::f8e4m3) value = round_to(DType::f32, value);
  if (to == DType::f8e4m3 && options.saturate && !std::isnan(value)) {
    value = std::clamp(value, lowest_value(to), highest_value(to));
  }
  return round_to(to, value);
}

Samples cast_samples(const Signature& dtypes) {
  const DType from = dtypes[0];
  const DType to = dtypes[1];
  std::vector<Exact> edges = special_values(from);
  for (const Exact edge : special_values(to)) {
    // Each edge of the target, and what rounds or truncates to either side of it.
    edges.insert(edges.end(), {edge, edge / 2, edge * 1.5L, edge * 1.001L, edge * 1.04L, edge + 1});
  }
  edges.insert(edges.end(), {0.5, -0.9, 2.5, 257, 259, 464, 465, 2049, 2051, 16777217, 16842753});
  Samples samples{sample({batched(random_input(from, {3, 45}, 50))}, CastOptions{to}),
                  sample({fixed_input(from, {std::ssize(edges)}, edges)}, CastOptions{to}),
                  sample({random_input(from, {0})}, CastOptions{to})};
  if (to == DType::f8e4m3) samples.push_back(sample(samples[1].inputs, CastOptions{to, true}));
  return samples;
}

Operator cast() {
  std::vector<Signature> pairs;
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) pairs.push_back({from, to});
  }
  return {
      .name = "cast",
      .summary = "The values in another dtype",
      .inputs = {{"x"}},
      .parameters = {parameter("to", &CastOptions::to),
                     parameter("saturate", &CastOptions::saturate)},
      .make_options = make_options<CastOptions>,
      .signatures = pairs,
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            const auto& options = call.options<CastOptions>();
            require(options.to.has_value(), "the option `to` is required");
            require(!options.saturate || options.to == DType::f8e4m3,
                    "`saturate` applies to f8e4m3 only, got {}", *options.to);
            outputs[0] = {*options.to, call.input(0).shape()};
          },
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            std::ranges::transform(inputs[0].values, outputs[0].values.begin(), [&](Exact value) {
              return cast_value(value, inputs[0].dtype, options_of<CastOptions>(options));
            });
          },
      .samples = cast_samples,
      .benchmarks = [](const Signature& dtypes) -> Samples {
        if (dtypes[0] == dtypes[1] || !is_float(dtypes[0]) || !is_float(dtypes[1])) return {};
        return {sample({random_input(dtypes[0], {4096, 4096})}, CastOptions{dtypes[1]})};
      },
  };
}

void infer_embedding(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& table = call.input(0);
  const auto& options = call.options<EmbeddingOptions>();
  require(table.rank() == 2, "table must be [V, D], got {}", table.shape());
  expect_dtype("ids", call.input(1), kIndices);
  const std::optional<Format> format = format_if_any(table, options.format);
  const DType dtype = options.to.value_or(format ? DType::f32 : table.dtype());
  require(format ? is_float(dtype) : dtype == table.dtype(),
          "`to` is the float dtype that a quantised table decodes to, got {}", dtype);
  outputs[0] = {dtype, call.input(1).shape()};
  outputs[0].shape.push_back(format ? decoded_width(table, *format) : table.shape()[1]);
}

void reference_embedding(Inputs inputs, const void* options, Outputs outputs) {
  const std::optional<Format> format = options_of<EmbeddingOptions>(options).format;
  const Array table = format ? decode(inputs[0], *format) : inputs[0];
  const std::int64_t width = table.shape[1];
  for (std::int64_t i = 0; i < std::ssize(outputs[0].values); ++i) {
    const auto row = static_cast<std::int64_t>(inputs[1].values[i / width]);
    outputs[0].values[i] = table.values[row * width + i % width];
  }
}

Samples embedding_samples(const Signature& dtypes, std::int64_t rows, std::int64_t width,
                          const Dims& ids_shape, DType ids_dtype) {
  SampleInput ids = index_input(ids_dtype, ids_shape, rows);
  ids.batched = !ids_shape.empty();
  if (dtypes[0] == dtypes[1]) return {{{random_input(dtypes[0], {rows, width}), ids}}};
  Samples samples;
  for (const Format format : kFormats) {
    samples.push_back(
        sample({quantised_input(format, rows, width), ids}, EmbeddingOptions{format, dtypes[1]}));
  }
  return samples;
}

Operator embedding() {
  std::vector<Signature> signatures = uniform_signatures(kAllDTypes, 2);
  for (const DType decoded : kFloats) signatures.push_back({DType::u8, decoded});
  return {
      .name = "embedding",
      .summary = "The rows of a table, plain or quantised, that `ids` names",
      .inputs = {{.name = "table", .packable = true}, {.name = "ids", .keyed = false}},
      .parameters = {parameter("format", &EmbeddingOptions::format),
                     parameter("to", &EmbeddingOptions::to)},
      .make_options = make_options<EmbeddingOptions>,
      .signatures = signatures,
      .infer = infer_embedding,
      .cost =
          [](const Call& call) {
            return Cost{0, 2 * static_cast<double>(byte_count(call.output()))};
          },
      .reference = reference_embedding,
      .samples =
          [](const Signature& dtypes) {
            Samples samples = embedding_samples(dtypes, 37, 512, {3, 5}, DType::i64);
            for (const Samples& more : {embedding_samples(dtypes, 70, 71, {9}, DType::i32),
                                        embedding_samples(dtypes, 2, 1, {}, DType::u32),
                                        embedding_samples(dtypes, 2, 1, {0}, DType::i32)}) {
              samples.insert(samples.end(), more.begin(), more.end());
            }
            return samples;
          },
      .benchmarks =
          [](const Signature& dtypes) {
            return embedding_samples(dtypes, 8192, 4096, {512}, DType::i32);
          },
  };
}

Dims block_start(const CacheWriteOptions& options, const Dims& shape) {
  Dims start = options.start;
  while (options.start.empty() && start.size() < shape.size()) start.push_back(0);
  require(
      start.size() == shape.size() && std::ranges::all_of(start, [](auto at) { return at >= 0; }),
      "start {} must have one non-negative entry for each axis of {}", start, shape);
  start[resolve_axis(options.dim, shape)] = 0;
  return start;
}

void infer_cache_write(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& dst = call.input(0);
  const Tensor& src = call.input(1);
  const auto& options = call.options<CacheWriteOptions>();
  require(src.rank() == dst.rank(), "src {} must have the rank of dst {}", src.shape(),
          dst.shape());
  require(src.dtype() == dst.dtype() || options.convert,
          "src is {}, but dst is {}; `convert` lets f32 into a half type", src.dtype(),
          dst.dtype());
  expect_dtype("pos", call.input(2), kIndices);
  require(call.input(2).numel() == 1, "pos must have one element, got {}", call.input(2).shape());
  const Dims start = block_start(options, dst.shape());
  for (int axis = 0; axis < dst.rank(); ++axis) {
    require(src.numel() == 0 || start[axis] <= dst.shape()[axis] - src.shape()[axis],
            "src {} at {} does not fit in dst {}", src.shape(), start, dst.shape());
  }
  outputs[0] = {dst.dtype(), dst.shape()};
}

void reference_cache_write(Inputs inputs, const void* erased, Outputs outputs) {
  const auto& options = options_of<CacheWriteOptions>(erased);
  const Array& src = inputs[1];
  Array& dst = outputs[0] = inputs[0];
  Dims start = block_start(options, dst.shape);
  start[static_cast<int>(options.dim)] = static_cast<std::int64_t>(inputs[2].values[0]);
  for (std::int64_t i = 0; i < std::ssize(src.values); ++i) {
    const Dims position = position_of(i, src.shape);
    std::int64_t target = 0;
    for (int axis = 0; axis < position.size(); ++axis) {
      target = target * dst.shape[axis] + start[axis] + position[axis];
    }
    dst.values[target] = src.values[i];
  }
}

Sample cache_write_sample(const Signature& dtypes, const Dims& dst, const Dims& src,
                          DType pos_dtype, Exact pos, CacheWriteOptions options) {
  options.convert = dtypes[0] != dtypes[1];
  return sample({random_input(dtypes[0], dst), random_input(dtypes[1], src),
                 fixed_input(pos_dtype, {1}, {pos})},
                options);
}

Operator cache_write_at() {
  std::vector<Signature> signatures = uniform_signatures(kAllDTypes, 3);
  for (const DType half : kHalves) signatures.push_back({half, DType::f32, half});
  return {
      .name = "cache_write_at",
      .summary = "Copies a block into `dst`, at a position that is read on the device",
      .inputs = {{"dst"}, {"src"}, {.name = "pos", .keyed = false}},
      .outputs = {"dst"},
      .parameters = {parameter("dim", &CacheWriteOptions::dim),
                     parameter("start", &CacheWriteOptions::start),
                     parameter("convert", &CacheWriteOptions::convert)},
      .make_options = make_options<CacheWriteOptions>,
      .signatures = signatures,
      .aliasing = experimental::Aliasing::updates,
      .infer = infer_cache_write,
      .cost =
          [](const Call& call) {
            return Cost{0, 2 * static_cast<double>(byte_count(call.input(1)))};
          },
      .reference = reference_cache_write,
      .samples = [](const Signature& t) -> Samples {
        return {cache_write_sample(t, {4, 9, 32}, {4, 3, 32}, DType::i32, 6, {.dim = 1}),
                cache_write_sample(t, {5, 7, 11}, {2, 3, 5}, DType::i64, 3, {-1, {1, 4, 6}}),
                cache_write_sample(t, {6}, {1}, DType::u32, 0, {}),
                cache_write_sample(t, {3, 4}, {0, 4}, DType::i32, 1, {})};
      },
      .benchmarks = [](const Signature& t) -> Samples {
        return {cache_write_sample(t, {16, 4096, 128}, {16, 512, 128}, DType::i32, 9, {.dim = 1})};
      },
  };
}

}  // namespace

CacheWriteCall::CacheWriteCall(const Call& call)
    : src(call.input(1)), pos(call.input(2)), block(call.output()) {
  const auto& options = call.options<CacheWriteOptions>();
  const int dim = resolve_axis(options.dim, block.shape());
  const Dims start = block_start(options, block.shape());
  step = block.strides()[dim];
  last_position = block.shape()[dim] - src.shape()[dim];
  for (int axis = 0; axis < src.rank(); ++axis) {
    block = block.slice(axis, start[axis], start[axis] + src.shape()[axis]);
  }
}

std::vector<Operator> movement_operators() {
  return {copy(), cast(), embedding(), cache_write_at()};
}

}  // namespace stoker::ops
