#pragma once

#include <cstdint>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/matmul.hpp"

namespace stoker::ops {

/// The operands of matmul or matmul_bias: a batch of products [m, k] by [k, n].
struct MatmulCall {
  explicit MatmulCall(const experimental::Call& call);

  /// A batch axis of one operand: slice i of the result meets its slice i / `repeats`.
  struct BatchAxis {
    std::int64_t repeats;
    std::int64_t stride;
  };
  [[nodiscard]] BatchAxis batch_axis(const Tensor& operand, int axis) const;
  /// Where, in elements, the matrix of `operand` (a, b or the result) for product `index` begins.
  [[nodiscard]] std::int64_t batch_offset(const Tensor& operand, std::int64_t index) const;

  const Tensor& a;
  const Tensor& b;
  const Tensor& bias;  ///< Undefined for matmul.
  Dims batch;          ///< The result's leading axes.
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

}  // namespace stoker::ops
