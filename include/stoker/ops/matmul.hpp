#pragma once

#include <optional>

#include "stoker/contract.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

struct MatmulOptions {
  std::optional<DType> out_dtype = {};  ///< f32 for a product of two halves; a's if absent.
};

/// [..., M, K] times [..., K, N]. Batch axes broadcast; where a's is a multiple of b's, runs of
/// a's slices share one of b's. An f32 `a` may meet an f16 or bf16 `b`.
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

}  // namespace stoker
