// Which kernels the NF4 operands of a call suit. Its operands are dense by the time that they run.
#pragma once

#include <algorithm>

#include "backends/gpu/operands.hpp"
#include "ops/nf4.hpp"
#include "ops/quant.hpp"

namespace stoker::gpu {

/// A dense copy will be aligned.
inline bool aligned_if_dense(const Tensor& tensor, std::size_t bytes) {
  return !tensor.is_dense() || aligned(tensor.data(), bytes);
}

/// Whether `codes` can be read as the groups of any other format are.
inline bool nf4_in_groups(const experimental::Call& call, const Tensor& codes) {
  return ops::Nf4Scales(call).in_runs_of(32) && aligned_if_dense(codes, 16);
}

inline experimental::Decline nf4_gemm_supports(const experimental::Call& call) {
  return nf4_in_groups(call, call.input(1))
             ? nullptr
             : "w does not come in aligned groups of 32 with one scale";
}

/// Whether matmul_nf4 can read words of 8 codes, and count them in 32 bits. Else it reads bytes.
inline bool nf4_in_words(const experimental::Call& call) {
  const Tensor& w = call.input(1);
  return ops::Nf4Scales(call).block_shift() >= 3 && aligned(w.data(), 4) &&
         aligned(call.input(0).data(), 16) && w.numel() < std::int64_t{1} << 33;
}

inline experimental::Decline nf4_matvec_supports(const experimental::Call& call) {
  const ops::QuantMatmulCall p(call);
  return p.k == 0 || std::max(p.n, p.k) >= std::int64_t{1} << 29
             ? "K is 0, or an extent is above 2^29"
             : nullptr;
}

}  // namespace stoker::gpu
