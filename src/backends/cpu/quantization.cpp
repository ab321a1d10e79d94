#include "backends/cpu/quantization.hpp"

#include <array>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/nf4.hpp"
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

/// Calls `body(index, from, to)` on each row.
template <class Body>
void for_each_line(const Call& call, const Body& body) {
  const Lines from(call.input(0), -1);
  const Lines to(call.output(), -1);
  parallel_for_each(threads_of(call), from.count(), grain_for(from.length()),
                    [&](std::int64_t i, int /*worker*/) { body(i, from[i], to[i]); });
}

template <class Options, auto kConvertLine, auto kConvertNf4Line>
void convert_lines(const Call& call) {
  const Format format = *call.options<Options>().format;
  if (format == Format::nf4) {
    const ops::Nf4Scales scales(call);
    const Lines absmax(scales.absmax, -1);
    for_each_line(call, [&](std::int64_t i, const Line& from, const Line& to) {
      kConvertNf4Line(scales, absmax[i], from, to);
    });
    return;
  }
  const std::int64_t length = call.input(0).shape()[-1];
  for_each_line(call, [&](std::int64_t /*i*/, const Line& from, const Line& to) {
    kConvertLine(format, from, to, length);
  });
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
                                convert_lines<QuantizeOptions, quantize_line, quantize_nf4_line>));
  add_rows(table,
           with_function(exacting_row("dequantize", "blocks"),
                         convert_lines<DequantizeOptions, dequantize_line, dequantize_nf4_line>));
}

}  // namespace stoker::cpu
