// The gradients of the operators of the same names. `g` is the gradient of the forward's output.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "stoker/contract.hpp"
#include "stoker/ops/elementwise.hpp"
#include "stoker/ops/movement.hpp"
#include "stoker/ops/norm.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

// In both, `y` is the forward's output. The result may be written over `g` or `y`.
Tensor softmax_backward(const Tensor& g, const Tensor& y, const SoftmaxOptions& options = {},
                        const Contract& contract = {});
void softmax_backward_into(const Tensor& out, const Tensor& g, const Tensor& y,
                           const SoftmaxOptions& options = {}, const Contract& contract = {});
Tensor log_softmax_backward(const Tensor& g, const Tensor& y, const SoftmaxOptions& options = {},
                            const Contract& contract = {});
void log_softmax_backward_into(const Tensor& out, const Tensor& g, const Tensor& y,
                               const SoftmaxOptions& options = {}, const Contract& contract = {});

struct NormBackwardOptions {
  double eps = 1e-5;
  bool parameter_grads = true;  ///< Gives `dweight` and `dbias` too, where there is a weight.
  /// Optional: the gradient that reaches x by another way, which is added to `dx` in the same pass.
  Tensor residual = {};
};

/// Those that a call does not give are undefined.
struct NormGradients {
  Tensor dx;            ///< It may be written over `g`, `x` or the residual.
  Tensor dweight = {};  ///< Has the weight's dtype.
  Tensor dbias = {};    ///< Likewise. Only of `layer_norm_backward`.
};

NormGradients rms_norm_backward(const Tensor& g, const Tensor& x, const Tensor& weight = {},
                                const NormBackwardOptions& options = {},
                                const Contract& contract = {});
void rms_norm_backward_into(const NormGradients& out, const Tensor& g, const Tensor& x,
                            const Tensor& weight = {}, const NormBackwardOptions& options = {},
                            const Contract& contract = {});
NormGradients layer_norm_backward(const Tensor& g, const Tensor& x, const Tensor& weight = {},
                                  const NormBackwardOptions& options = {},
                                  const Contract& contract = {});
void layer_norm_backward_into(const NormGradients& out, const Tensor& g, const Tensor& x,
                              const Tensor& weight = {}, const NormBackwardOptions& options = {},
                              const Contract& contract = {});

/// n * x^(n - 1) * g, and exactly 0 where n is 0.
Tensor pow_int_backward(const Tensor& g, const Tensor& x, const PowIntOptions& options,
                        const Contract& contract = {});
void pow_int_backward_into(const Tensor& out, const Tensor& g, const Tensor& x,
                           const PowIntOptions& options, const Contract& contract = {});

/// `g` has the shape that x was reduced to. Each of its elements is shared equally by those of `x`
/// that tie for the maximum. A slice that holds NaN gives NaN throughout.
Tensor amax_to_shape_backward(const Tensor& g, const Tensor& x, const Contract& contract = {});
void amax_to_shape_backward_into(const Tensor& out, const Tensor& g, const Tensor& x,
                                 const Contract& contract = {});

/// Adds each element of `g` to the one that it was copied from. `options.value` plays no part.
Tensor pad_backward(const Tensor& g, const PadOptions& options, const Contract& contract = {});
void pad_backward_into(const Tensor& out, const Tensor& g, const PadOptions& options,
                       const Contract& contract = {});

struct EmbeddingBackwardOptions {
  std::optional<std::int64_t> vocab = {};        ///< Required: the rows of the table.
  std::optional<std::int64_t> padding_idx = {};  ///< Ids equal to it are skipped.
};

/// [vocab, D], whose row i is the sum of the rows of `g` [..., D] at which `ids` [...] is i.
Tensor embedding_backward(const Tensor& g, const Tensor& ids,
                          const EmbeddingBackwardOptions& options, const Contract& contract = {});
void embedding_backward_into(const Tensor& out, const Tensor& g, const Tensor& ids,
                             const EmbeddingBackwardOptions& options,
                             const Contract& contract = {});

}  // namespace stoker
