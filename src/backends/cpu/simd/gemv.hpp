#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/dtype.hpp"

namespace stoker::cpu {

/// A matrix with dense rows, where it lies: a plain weight, or a cache of keys or values.
struct StoredRows {
  const std::byte* data;
  std::int64_t stride;  ///< In elements.
  std::int64_t count;
  std::int64_t width;  ///< A multiple of 16.
};

/// Products of a few f32 inputs with an f32, f16 or bf16 matrix, at the speed of memory. Of `x` and
/// `y`, the one without a stride is dense.
struct GemvKernels {
  /// y = x times the matrix's transpose. Each row of `y` needs room for a multiple of 4.
  void (*dot_rows)(const StoredRows& matrix, std::int64_t inputs, const float* x, float* y,
                   std::int64_t y_stride);
  /// y += x times the matrix.
  void (*sum_rows)(const StoredRows& matrix, std::int64_t inputs, const float* x,
                   std::int64_t x_stride, float* y);
};

const GemvKernels& gemv_kernels(DType dtype);

}  // namespace stoker::cpu
