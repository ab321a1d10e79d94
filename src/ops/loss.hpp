#pragma once

#include <cstdint>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/loss.hpp"

namespace stoker::ops {

/// cross_entropy and cross_entropy_with_grad in one form. The first has no `dlogits`.
struct LossCall {
  explicit LossCall(const experimental::Call& call);

  /// Whether `dlogits` is divided by the number of rows that count.
  [[nodiscard]] bool needs_count() const {
    return dlogits.defined() && options.reduction == LossReduction::mean;
  }

  const Tensor& logits;
  const Tensor& target;
  const Tensor& scales;  ///< `grad_scale`, if it is a tensor.
  const Tensor& loss;
  const Tensor& dlogits;
  const CrossEntropyOptions& options;
  std::int64_t rows;
  std::int64_t classes;
  std::int64_t scale_step;  ///< From one row's scale to the next.
  double scale;             ///< `grad_scale`, if it is a number, else 1.
};

}  // namespace stoker::ops
