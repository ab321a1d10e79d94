#pragma once

#include "stoker/experimental/call.hpp"
#include "stoker/ops/backward.hpp"

namespace stoker::ops {

/// rms_norm_backward and layer_norm_backward in one form. Any but `g`, `x` and `dx` may be
/// undefined.
struct NormBackwardCall {
  NormBackwardCall(const experimental::Call& call, bool is_centred);

  const Tensor& g;
  const Tensor& x;
  const Tensor& weight;
  const Tensor& residual;
  const Tensor& dx;
  const Tensor& dweight;
  const Tensor& dbias;
  double eps;
  bool centred;
};

}  // namespace stoker::ops
