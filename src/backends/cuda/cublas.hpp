// Matrix products through cuBLASLt, which is optional.
#pragma once

#include <cstddef>

#include "backends/cuda/launch.hpp"

namespace stoker::cuda {

/// `count` products [m, k] by [k, n]. Each matrix needs a unit stride on one axis, and the
/// result on its last.
struct BlasProduct {
  struct Operand {
    Matrix matrix;
    Index batch_stride = 0;
  };

  DType input_dtype;
  DType output_dtype;
  Index m, n, k;
  Operand a, b, out;
  Index count = 1;
  const void* bias = nullptr;  ///< Dense [n], in the output's dtype.
  bool tf32 = false;           ///< f32 operands may be rounded to 11 bits.
};

Decline blas_declines(const Call& call, const BlasProduct& product);
// These two are for products that it does not decline.
std::size_t blas_workspace(const Call& call, const BlasProduct& product);
void blas_multiply(const Call& call, const BlasProduct& product, std::byte* workspace);

/// Whether the GPU multiplies `dtype` on its tensor cores.
inline bool has_tensor_cores_for(const Call& call, DType dtype) {
  return dtype == DType::f16 ||
         (dtype == DType::bf16 && device_of(call).gpu().architecture() >= 80);
}

}  // namespace stoker::cuda
