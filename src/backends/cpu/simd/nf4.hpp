#pragma once

#include <cstdint>

namespace stoker::cpu {

/// Dense codes and their scales, from some even weight of a row on.
struct Nf4Row {
  const std::uint8_t* codes;
  const float* absmax;
};

struct Nf4Kernels {
  static constexpr int kRows = 4;

  /// `count` weights, of which the first is weight `first` of its row.
  void (*decode)(Nf4Row row, std::int64_t first, std::int64_t count, std::int64_t block_size,
                 bool low_first, float* weights);
  /// The code of each of `count` values in [-1, 1].
  void (*encode)(const float* units, std::int64_t count, std::uint8_t* codes);

  // These need blocks of 8 times a power of two.

  /// Puts x in the order in which `multiply` meets the codes, with up to 128 zeros after it.
  void (*arrange)(const float* x, std::int64_t width, bool low_first, float* arranged);
  /// x times each of `kRows` rows, at the speed of memory.
  void (*multiply)(const float* arranged, const Nf4Row* rows, std::int64_t width,
                   std::int64_t block_size, float* sums);
};

const Nf4Kernels& nf4_kernels();

}  // namespace stoker::cpu
