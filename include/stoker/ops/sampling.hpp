#pragma once

#include <cstdint>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

// Both rank NaN above every number, break ties by the lowest index, and give i64 indices.
struct TopkOptions {
  std::int64_t k = 1;
  std::int64_t dim = -1;
};

struct TopkResult {
  Tensor values;  ///< Descending.
  Tensor indices;
};

TopkResult topk(const Tensor& x, const TopkOptions& options, const Contract& contract = {});
void topk_into(const TopkResult& out, const Tensor& x, const TopkOptions& options,
               const Contract& contract = {});

/// Each may be a tensor [B].
struct SampleOptions {
  ScalarOrTensor<double> temperature = 1.0;  ///< 0 is `argmax`.
  ScalarOrTensor<std::int64_t> top_k = 0;    ///< Keeps the k likeliest tokens; 0 keeps all.
  ScalarOrTensor<double> top_p = 1.0;  ///< Then keeps the fewest whose probability reaches this.
};

/// Draws a token from each row of `logits` [B, V]: the first kept one, in vocabulary order, whose
/// cumulative probability exceeds `uniform` [B]. A row whose maximum is not finite gives `argmax`.
Tensor sample(const Tensor& logits, const Tensor& uniform, const SampleOptions& options = {},
              const Contract& contract = {});
void sample_into(const Tensor& out, const Tensor& logits, const Tensor& uniform,
                 const SampleOptions& options = {}, const Contract& contract = {});

}  // namespace stoker
