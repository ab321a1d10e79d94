#pragma once

#include "stoker/contract.hpp"
#include "stoker/ops/attention.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

struct RopeBackwardOptions {
  bool interleaved = false;     ///< As in `RopeOptions`.
  Tensor positions = {};        ///< Likewise.
  bool parameter_grads = true;  ///< Gives `dcos` and `dsin` too. Only they need `x`.
};

struct RopeGradients {
  Tensor dx;  ///< It may be written over `g`.
  Tensor dcos = {};
  Tensor dsin = {};
};

/// The gradients of `rope(x, cos, sin)`, from `g`, that of its result.
RopeGradients rope_backward(const Tensor& g, const Tensor& x, const Tensor& cos, const Tensor& sin,
                            const RopeBackwardOptions& options = {}, const Contract& contract = {});
void rope_backward_into(const RopeGradients& out, const Tensor& g, const Tensor& x,
                        const Tensor& cos, const Tensor& sin,
                        const RopeBackwardOptions& options = {}, const Contract& contract = {});

/// Each has the shape and dtype of the operand that it belongs to.
struct AttentionGradients {
  Tensor dq;
  Tensor dk;
  Tensor dv;
};

/// The gradients of `attention(q, k, v, options)`, from `g`, that of its result. Keys that no query
/// sees, and queries that see no key, get 0. `forward` is what `attention_with_lse` gave for the
/// same call, and saves a GPU some work.
AttentionGradients attention_backward(const Tensor& g, const Tensor& q, const Tensor& k,
                                      const Tensor& v, const AttentionOptions& options = {},
                                      const AttentionResult& forward = {},
                                      const Contract& contract = {});
void attention_backward_into(const AttentionGradients& out, const Tensor& g, const Tensor& q,
                             const Tensor& k, const Tensor& v, const AttentionOptions& options = {},
                             const AttentionResult& forward = {}, const Contract& contract = {});

/// The gradients of `causal_attention(q, k, v)`.
AttentionGradients causal_attention_backward(const Tensor& g, const Tensor& q, const Tensor& k,
                                             const Tensor& v, const Contract& contract = {});
void causal_attention_backward_into(const AttentionGradients& out, const Tensor& g, const Tensor& q,
                                    const Tensor& k, const Tensor& v,
                                    const Contract& contract = {});

}  // namespace stoker
