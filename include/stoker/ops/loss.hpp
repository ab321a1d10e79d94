#pragma once

#include <cstdint>
#include <optional>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

enum class LossReduction : std::uint8_t {
  none,  ///< A loss for each row.
  sum,
  mean,  ///< Over the rows that are not ignored.
};

struct CrossEntropyOptions {
  LossReduction reduction = LossReduction::mean;
  /// A row with this target, which may be a real class, has no loss and is not counted.
  std::int64_t ignore_index = -100;
  bool zero_if_empty = false;           ///< The mean of no rows is 0, and not NaN.
  std::optional<DType> out_dtype = {};  ///< Of the loss: that of the logits, or f32.
  /// For `cross_entropy_with_grad`: multiplies dlogits before they are rounded. A tensor has any
  /// float dtype, and one element or one for each row.
  ScalarOrTensor<double> grad_scale = {};
};

/// logsumexp(row) - row[target], for `logits` [R, V] and the index tensor `target` [R].
Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options = {}, const Contract& contract = {});
void cross_entropy_into(const Tensor& out, const Tensor& logits, const Tensor& target,
                        const CrossEntropyOptions& options = {}, const Contract& contract = {});

struct CrossEntropyResult {
  Tensor loss;
  Tensor dlogits;  ///< The gradient of the loss, or of each row's. It may be written over `logits`.
};

CrossEntropyResult cross_entropy_with_grad(const Tensor& logits, const Tensor& target,
                                           const CrossEntropyOptions& options = {},
                                           const Contract& contract = {});
void cross_entropy_with_grad_into(const CrossEntropyResult& out, const Tensor& logits,
                                  const Tensor& target, const CrossEntropyOptions& options = {},
                                  const Contract& contract = {});

}  // namespace stoker
