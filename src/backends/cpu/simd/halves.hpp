#pragma once

#include <cstdint>

#include "stoker/dtype.hpp"

namespace stoker::cpu {

/// Conversions between f32 and a half type, which keep subnormals and round ties to even.
struct HalfKernels {
  void (*widen)(const std::uint16_t* from, float* to, std::int64_t count);
  void (*narrow)(const float* from, std::uint16_t* to, std::int64_t count);
};

const HalfKernels& half_kernels(DType half);

}  // namespace stoker::cpu
