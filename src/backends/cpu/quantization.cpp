#include "backends/cpu/quantization.hpp"

#include <array>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/blocks.hpp"
#include "stoker/ops/quant.hpp"

namespace stoker::cpu {
namespace {

/// Carries part of a line to or from the kernels, which take dense, aligned arrays.
struct Chunk {
  /// Whole blocks of every format, none of which takes two bytes a weight.
  static constexpr std::int64_t kWeights = BlockKernels::kMostWeights;

  std::array<float, kWeights> weights;
  std::array<std::byte, 2 * kWeights> bytes;

  Line blocks() { return {bytes.data(), DType::u8}; }
};

void quantize_line(Format format, const Line& x, const Line& out, std::int64_t weights) {
  const BlockSize block = block_size(format);
  const std::int64_t blocks = weights / block.weights;
  Chunk chunk;
  for (std::int64_t first = 0, count = 0; first < blocks; first += count) {
    count = std::min(Chunk::kWeights / block.weights, blocks - first);
    const float* values =
        read(x.from(first * block.weights), count * block.weights, chunk.weights.data());
    block_kernels(format).encode(values, chunk.bytes.data(), count);
    convert(chunk.blocks(), out.from(first * block.bytes), count * block.bytes);
  }
}

template <class Options, auto kConvertLine>
void convert_lines(const Call& call) {
  const Format format = *call.options<Options>().format;
  const Lines from(call.input(0), -1);
  const Lines to(call.output(), -1);
  parallel_for_each(
      threads_of(call), from.count(), grain_for(from.length()),
      [&](std::int64_t i, int /*worker*/) { kConvertLine(format, from[i], to[i], from.length()); });
}

}  // namespace

void dequantize_line(Format format, const Line& blocks, const Line& out, std::int64_t bytes) {
  const BlockSize block = block_size(format);
  const std::int64_t total = bytes / block.bytes;
  Chunk chunk;
  for (std::int64_t first = 0, count = 0; first < total; first += count) {
    count = std::min(Chunk::kWeights / block.weights, total - first);
    const Line to = out.from(first * block.weights);
    float* values = staging_for(to, chunk.weights.data());
    convert(blocks.from(first * block.bytes), chunk.blocks(), count * block.bytes);
    block_kernels(format).decode(chunk.bytes.data(), values, count);
    write(values, to, count * block.weights);
  }
}

void add_quantization(Table& table) {
  add_rows(table, with_function(exacting_row("quantize", "blocks"),
                                convert_lines<QuantOptions, quantize_line>));
  add_rows(table, with_function(exacting_row("dequantize", "blocks"),
                                convert_lines<DequantizeOptions, dequantize_line>));
}

}  // namespace stoker::cpu
