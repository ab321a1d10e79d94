#pragma once

#include <optional>

#include "stoker/contract.hpp"
#include "stoker/expr.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

struct MatmulOptions {
  /// If absent: a's, or i32 for i8 and u8. Two halves may give f32, and integers their own dtype.
  std::optional<DType> out_dtype = {};
  /// An i8 or u8 result is clamped to its range, where it would wrap.
  bool saturate = false;
  /// For floats: a function of x0, which each sum goes through after any bias and before rounding.
  Formula epilogue = {};
};

/// [..., M, K] times [..., K, N]. Batch axes broadcast; where a's is a multiple of b's, runs of
/// a's slices share one of b's. An f32 `a` may meet an f16 or bf16 `b`. Products of i8 or of u8 are
/// summed in i32, which wraps.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {},
              const Contract& contract = {});
Tensor matmul(const Tensor& a, const PackedWeight& b, const MatmulOptions& options = {},
              const Contract& contract = {});
void matmul_into(const Tensor& out, const Tensor& a, const Tensor& b,
                 const MatmulOptions& options = {}, const Contract& contract = {});
void matmul_into(const Tensor& out, const Tensor& a, const PackedWeight& b,
                 const MatmulOptions& options = {}, const Contract& contract = {});

/// `matmul`, plus `bias` [N] in the result's dtype, added before rounding.
Tensor matmul_bias(const Tensor& a, const Tensor& b, const Tensor& bias,
                   const MatmulOptions& options = {}, const Contract& contract = {});
Tensor matmul_bias(const Tensor& a, const PackedWeight& b, const Tensor& bias,
                   const MatmulOptions& options = {}, const Contract& contract = {});
void matmul_bias_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias,
                      const MatmulOptions& options = {}, const Contract& contract = {});
void matmul_bias_into(const Tensor& out, const Tensor& a, const PackedWeight& b, const Tensor& bias,
                      const MatmulOptions& options = {}, const Contract& contract = {});

/// `matmul` of the first rows of each matrix of `a`. Their count is the index tensor `rows` [1],
/// which is read on the device. The other rows of the result are 0, and cost no multiplies.
Tensor matmul_rows(const Tensor& a, const Tensor& b, const Tensor& rows,
                   const MatmulOptions& options = {}, const Contract& contract = {});
Tensor matmul_rows(const Tensor& a, const PackedWeight& b, const Tensor& rows,
                   const MatmulOptions& options = {}, const Contract& contract = {});
void matmul_rows_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& rows,
                      const MatmulOptions& options = {}, const Contract& contract = {});
void matmul_rows_into(const Tensor& out, const Tensor& a, const PackedWeight& b, const Tensor& rows,
                      const MatmulOptions& options = {}, const Contract& contract = {});

}  // namespace stoker
