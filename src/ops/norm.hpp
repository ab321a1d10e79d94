#pragma once

#include <cstdint>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/norm.hpp"

namespace stoker::ops {

/// The operands of rms_norm, add_rms_norm and layer_norm in one form. Any but `x` may be undefined.
/// With a residual, output 1 is the sum, and the norm is taken of that sum as it was rounded.
struct NormCall {
  static NormCall rms(const experimental::Call& call);
  static NormCall add_rms(const experimental::Call& call);
  static NormCall layer(const experimental::Call& call);

  /// Refuses operands that do not suit one another.
  void check() const;

  const Tensor& x;
  const Tensor& residual;
  const Tensor& weight;
  const Tensor& bias;
  double eps;
  bool centred;  ///< The mean is subtracted first.
};

}  // namespace stoker::ops
