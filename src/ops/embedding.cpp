#include "ops/kit.hpp"
#include "ops/nf4.hpp"
#include "ops/quant.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::ops {
namespace {

void infer_embedding(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& table = call.input(0);
  const auto& options = call.options<EmbeddingOptions>();
  require(table.rank() == 2, "table must be [V, D], got {}", table.shape());
  expect_dtype("ids", call.input(1), kIndices);
  const std::optional<Format> format = format_if_any(table, options.format);
  check_nf4_operands(call, format);
  const DType dtype = options.to.value_or(format ? DType::f32 : table.dtype());
  require(format ? is_float(dtype) : dtype == table.dtype(),
          "`to` is the float dtype that a quantised table decodes to, got {}", dtype);
  outputs[0] = {dtype, call.input(1).shape()};
  outputs[0].shape.push_back(format ? decoded_width(table, *format) : table.shape()[1]);
}

void reference_embedding(Inputs inputs, const void* options, Outputs outputs) {
  const auto& given = options_of<EmbeddingOptions>(options);
  const std::optional<Format> format = given.format;
  const Array table = format == Format::nf4 ? decode_nf4(inputs[0], inputs[2], given.low_first)
                      : format              ? decode(inputs[0], *format)
                                            : inputs[0];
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
  for (const Format format : formats_sampled(dtypes[1], kFloats)) {
    samples.push_back(
        sample({quantised_input(format, rows, width), ids}, EmbeddingOptions{format, dtypes[1]}));
  }
  const std::int64_t block_size = width % 64 == 0 ? 64 : width;
  const auto [codes, absmax] = nf4_inputs(rows, round_up(width, 2 * block_size), block_size);
  samples.push_back(
      sample({codes, ids, absmax}, EmbeddingOptions{Format::nf4, dtypes[1], {}, block_size}));
  return samples;
}

Operator embedding() {
  std::vector<Signature> signatures = uniform_signatures(kAllDTypes, 2);
  for (const DType decoded : kFloats) signatures.push_back({DType::u8, decoded});
  return {
      .name = "embedding",
      .summary = "The rows of a table, plain or quantised, that `ids` names",
      .inputs = {{.name = "table", .packable = true},
                 {.name = "ids", .keyed = false},
                 {.name = "absmax", .keyed = false, .optional = true}},
      .parameters = {parameter("format", &EmbeddingOptions::format),
                     parameter("to", &EmbeddingOptions::to),
                     parameter("block_size", &EmbeddingOptions::block_size),
                     parameter("low_first", &EmbeddingOptions::low_first)},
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

}  // namespace

std::vector<Operator> embedding_operators() { return {embedding()}; }

}  // namespace stoker::ops
