#pragma once

#include <cstdint>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

// The norms work along the last axis. `weight` and `bias` are [N], may be left out as `{}`, and
// may be f32 where x is a half type, or the reverse. An output may be exactly one of the inputs.
struct NormOptions {
  double eps = 1e-5;
};

Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, const NormOptions& options = {},
                const Contract& contract = {});
void rms_norm_into(const Tensor& out, const Tensor& x, const Tensor& weight = {},
                   const NormOptions& options = {}, const Contract& contract = {});

struct AddRmsNormResult {
  Tensor y;    ///< rms_norm(sum)
  Tensor sum;  ///< x + residual
};

AddRmsNormResult add_rms_norm(const Tensor& x, const Tensor& residual, const Tensor& weight = {},
                              const NormOptions& options = {}, const Contract& contract = {});
void add_rms_norm_into(const AddRmsNormResult& out, const Tensor& x, const Tensor& residual,
                       const Tensor& weight = {}, const NormOptions& options = {},
                       const Contract& contract = {});

Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                  const NormOptions& options = {}, const Contract& contract = {});
void layer_norm_into(const Tensor& out, const Tensor& x, const Tensor& weight = {},
                     const Tensor& bias = {}, const NormOptions& options = {},
                     const Contract& contract = {});

struct SoftmaxOptions {
  std::int64_t dim = -1;
};

// In both, a row that is all -inf, or holds NaN or +inf, gives NaN.
Tensor softmax(const Tensor& x, const SoftmaxOptions& options = {}, const Contract& contract = {});
void softmax_into(const Tensor& out, const Tensor& x, const SoftmaxOptions& options = {},
                  const Contract& contract = {});
Tensor log_softmax(const Tensor& x, const SoftmaxOptions& options = {},
                   const Contract& contract = {});
void log_softmax_into(const Tensor& out, const Tensor& x, const SoftmaxOptions& options = {},
                      const Contract& contract = {});

}  // namespace stoker
