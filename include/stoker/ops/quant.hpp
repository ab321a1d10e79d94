#pragma once

#include <cstdint>
#include <optional>

#include "stoker/contract.hpp"
#include "stoker/format.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

// A quantised tensor is u8 [..., bytes]: each row is whole blocks of one format.
struct QuantizeOptions {
  std::optional<Format> format = {};  ///< Required.
  // For nf4 alone, whose two results come from `quantize_nf4`.
  std::optional<std::int64_t> block_size = {};
  bool low_first = false;
};

Tensor quantize(const Tensor& x, const QuantizeOptions& options, const Contract& contract = {});
void quantize_into(const Tensor& out, const Tensor& x, const QuantizeOptions& options,
                   const Contract& contract = {});

struct DequantizeOptions {
  std::optional<Format> format = {};  ///< Required.
  DType to = DType::f32;
  // For nf4 alone, which requires the first two.
  Tensor absmax = {};
  std::optional<std::int64_t> block_size = {};
  bool low_first = false;
};

/// Exact in f32.
Tensor dequantize(const Tensor& w, const DequantizeOptions& options, const Contract& contract = {});
void dequantize_into(const Tensor& out, const Tensor& w, const DequantizeOptions& options,
                     const Contract& contract = {});

struct QuantOptions {
  std::optional<Format> format = {};  ///< Required, unless a packed weight brings its own.
};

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

struct Nf4Options {
  std::optional<std::int64_t> block_size = {};  ///< Required: how many weights share a scale.
  bool low_first = false;  ///< A byte's low nibble comes first. In bitsandbytes the high one does.
};

struct Nf4Result {
  Tensor w;       ///< u8 [..., K / 2]
  Tensor absmax;  ///< f32 [..., K / block_size]
};

Nf4Result quantize_nf4(const Tensor& x, const Nf4Options& options, const Contract& contract = {});
void quantize_nf4_into(const Nf4Result& out, const Tensor& x, const Nf4Options& options,
                       const Contract& contract = {});

/// `x` [..., M, K] times the transpose of the decoded `w` [N, K], in x's dtype.
Tensor matmul_nf4(const Tensor& x, const Tensor& w, const Tensor& absmax, const Nf4Options& options,
                  const Contract& contract = {});
Tensor matmul_nf4(const Tensor& x, const PackedWeight& w, const Tensor& absmax,
                  const Nf4Options& options, const Contract& contract = {});
void matmul_nf4_into(const Tensor& out, const Tensor& x, const Tensor& w, const Tensor& absmax,
                     const Nf4Options& options, const Contract& contract = {});
void matmul_nf4_into(const Tensor& out, const Tensor& x, const PackedWeight& w,
                     const Tensor& absmax, const Nf4Options& options,
                     const Contract& contract = {});

}  // namespace stoker
