#include "backends/cpu/quantization.hpp"

#include <array>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/runs.hpp"
#include "ops/quant.hpp"
#include "ops/quant/encode.hpp"

namespace stoker::cpu {
namespace {

/// Weights that are converted at a time: whole blocks of every format.
constexpr std::int64_t kChunk = 1024;

template <class Block>
struct Chunk {
  static constexpr std::int64_t kBlocks = kChunk / Block::kWeights;
  static constexpr std::int64_t kBlockBytes = sizeof(Block);

  std::array<Block, kBlocks> blocks;
  std::array<float, kChunk> weights;

  Line bytes() { return {reinterpret_cast<std::byte*>(blocks.data()), DType::u8}; }

  void encode(const Line& from, const Line& to, std::int64_t count) {
    const float* x = read(from, count * Block::kWeights, weights.data());
    for (std::int64_t i = 0; i < count; ++i) quant::encode(x + i * Block::kWeights, blocks[i]);
    convert(bytes(), to, count * kBlockBytes);
  }

  void decode(const Line& from, const Line& to, std::int64_t count) {
    convert(from, bytes(), count * kBlockBytes);
    for (std::int64_t i = 0; i < count; ++i) {
      // Within a run of 16, every format has one scale and shifts its bytes alike.
#pragma GCC unroll 16
      for (int run = 0; run < Block::kWeights; run += 16) {
        const float scale = blocks[i].scale(run / Block::kGroup);
        const float offset = blocks[i].offset(run / Block::kGroup);
        for (int e = run; e < run + 16; ++e) {
          weights[i * Block::kWeights + e] = scale * static_cast<float>(blocks[i].code(e)) - offset;
        }
      }
    }
    write(weights.data(), to, count * Block::kWeights);
  }
};

void quantize_line(Format format, const Line& x, const Line& out, std::int64_t weights) {
  ops::with_block(format, [&]<class Block>() {
    Chunk<Block> chunk;
    const std::int64_t blocks = weights / Block::kWeights;
    for (std::int64_t i = 0; i < blocks; i += chunk.kBlocks) {
      chunk.encode(x.from(i * Block::kWeights), out.from(i * chunk.kBlockBytes),
                   std::min(chunk.kBlocks, blocks - i));
    }
  });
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
  ops::with_block(format, [&]<class Block>() {
    Chunk<Block> chunk;
    const std::int64_t count = bytes / chunk.kBlockBytes;
    for (std::int64_t i = 0; i < count; i += chunk.kBlocks) {
      chunk.decode(blocks.from(i * chunk.kBlockBytes), out.from(i * Block::kWeights),
                   std::min(chunk.kBlocks, count - i));
    }
  });
}

void add_quantization(Table& table) {
  add_rows(table, with_function(exacting_row("quantize", "blocks"),
                                convert_lines<QuantOptions, quantize_line>));
  add_rows(table, with_function(exacting_row("dequantize", "blocks"),
                                convert_lines<DequantizeOptions, dequantize_line>));
}

}  // namespace stoker::cpu
