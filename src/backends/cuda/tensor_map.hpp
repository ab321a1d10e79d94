#pragma once

#include <cstdint>
#include <initializer_list>

#include "backends/cuda/kernels/arguments.cuh"
#include "backends/cuda/kernels/tensor_map.cuh"

namespace stoker::cuda {

struct MapAxis {
  Index extent;
  Index stride;  ///< In elements. That of an extent of 1 may be anything.
  int box;       ///< How many one copy moves, at most 256.
};

/// How many bytes of shared memory a box's row takes, if its runs of 16 are permuted.
enum class Swizzle : std::uint8_t { none, bytes_32, bytes_64, bytes_128 };

/// Up to five axes, innermost first. Elements take 1, 2 or 4 bytes.
using MapAxes = std::initializer_list<MapAxis>;

/// The innermost stride must be 1, the others positive and like `data` aligned to 16 bytes.
/// What a box holds outside the tensor is read as zeros, and is not written.
TensorMap tensor_map(const void* data, int element_size, MapAxes axes,
                     Swizzle swizzle = Swizzle::bytes_128);

}  // namespace stoker::cuda
