// Quantised weights times activations that are rounded to 8 bits a block. Sums within a block are
// exact integers and blocks are added in order, so both kernels give a row the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/matmul/panels.hpp"

namespace stoker::cpu {

/// Rounded activations lie in tiles of rows: for each block along K, one entry from each row.
struct Int8Kernels {
  std::int64_t tile_rows;
  std::int64_t entry_bytes;
  std::int64_t staging_bytes;  ///< For each block along K.
  int zero;                    ///< Of the weights' values, which `round_row` needs.

  /// Rounds a row into every `rows`-th entry from `entries`.
  void (*round_row)(const float* x, std::int64_t blocks, int zero, std::byte* entries,
                    std::int64_t rows);
  /// A tile of one row times a strip, at the speed of memory, into 64 results.
  void (*multiply_row)(const std::byte* entries, Strip strip, std::int64_t blocks, float* out);
  /// Tiles of `tile_rows` times a strip, which is unpacked into `staging` first.
  void (*multiply_tiles)(const std::byte* entries, std::int64_t rows, Strip strip,
                         std::int64_t blocks, std::byte* staging, float* out,
                         std::int64_t out_stride);
};

const Int8Kernels& int8_kernels(Format format);

}  // namespace stoker::cpu
