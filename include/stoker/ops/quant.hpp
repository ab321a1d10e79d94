#pragma once

#include <optional>

#include "stoker/contract.hpp"
#include "stoker/format.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

// A quantised tensor is u8 [..., bytes]: each row is whole blocks of one format.
struct QuantOptions {
  std::optional<Format> format = {};  ///< Required, unless a packed weight brings its own.
};

Tensor quantize(const Tensor& x, const QuantOptions& options, const Contract& contract = {});
void quantize_into(const Tensor& out, const Tensor& x, const QuantOptions& options,
                   const Contract& contract = {});

struct DequantizeOptions {
  std::optional<Format> format = {};  ///< Required.
  DType to = DType::f32;
};

/// Exact in f32.
Tensor dequantize(const Tensor& w, const DequantizeOptions& options, const Contract& contract = {});
void dequantize_into(const Tensor& out, const Tensor& w, const DequantizeOptions& options,
                     const Contract& contract = {});

/// `x` [..., M, K] times the transpose of the decoded `w` [N, K], in x's dtype. Unless the
/// contract is strict, x may be rounded to 8 bits a block.
Tensor matmul_quant(const Tensor& x, const Tensor& w, const QuantOptions& options,
                    const Contract& contract = {});
Tensor matmul_quant(const Tensor& x, const PackedWeight& w, const QuantOptions& options = {},
                    const Contract& contract = {});
void matmul_quant_into(const Tensor& out, const Tensor& x, const Tensor& w,
                       const QuantOptions& options, const Contract& contract = {});
void matmul_quant_into(const Tensor& out, const Tensor& x, const PackedWeight& w,
                       const QuantOptions& options = {}, const Contract& contract = {});

}  // namespace stoker
