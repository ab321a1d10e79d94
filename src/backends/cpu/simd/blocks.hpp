#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/format.hpp"

namespace stoker::cpu {

/// A format's encoder and decoder on `count` plain blocks, as the compiler vectorises them.
struct BlockKernels {
  static constexpr std::int64_t kMostWeights = 1024;  ///< In one call.

  void (*encode)(const float* weights, std::byte* blocks, std::int64_t count);
  void (*decode)(const std::byte* blocks, float* weights, std::int64_t count);
};

BlockKernels block_kernels(Format format);

}  // namespace stoker::cpu
