// The loops around a product's tiles. They move its right operand into a strip, which is a row of
// 64 words for each step along K, and its sums out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "stoker/dtype.hpp"

namespace stoker::cpu {

/// Evenly spaced lines of memory.
struct Spaced {
  std::byte* data;
  std::int64_t stride;  ///< In bytes.
};

struct StripKernels {
  /// From rows of 64 elements of `size` bytes, as many at a time as fill a 32-bit word. Each word
  /// is XORed with `flip`.
  void (*interleave)(Spaced rows, std::int64_t words, int size, std::uint32_t flip,
                     std::uint32_t* strip);
  /// Likewise from up to 64 columns of words. The last one is repeated.
  void (*transpose)(Spaced columns, std::int64_t count, std::int64_t words, std::uint32_t flip,
                    std::uint32_t* strip);
  /// For each of `lines`, makes `count` elements of `size` bytes dense, which were `step` apart.
  /// With no source, they are zeros.
  void (*gather)(Spaced from, std::int64_t step, Spaced to, std::int64_t lines, std::int64_t count,
                 int size);
  /// Rounds `count` dense f32 of each of `lines` to a half type.
  void (*narrow)(Spaced from, Spaced to, std::int64_t lines, std::int64_t count, DType half);
  /// sums[i] = start + the sum of weights[t] * x[offsets[t] + i], for a multiple of 64 of them.
  void (*correlate)(const float* x, std::span<const std::int64_t> offsets, const float* weights,
                    float start, float* sums, std::int64_t count);
};

const StripKernels& strip_kernels();

}  // namespace stoker::cpu
