// What the rows of attention and of its gradients share.
#pragma once

#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/launch.hpp"
#include "backends/gpu/attention.hpp"

namespace stoker::cuda {

/// Beyond this, sums of key numbers would overflow 32 bits.
inline constexpr Index kMostKeys = Index{1} << 30;

/// Null for a tensor that was left out.
inline AttentionArguments::Operand operand_of(const Tensor& x, const Dims& strides) {
  if (!x.defined()) return {};
  return {x.data(), strides[0], strides[1], strides[2]};
}

AttentionArguments attention_arguments(const Call& call, const ops::AttentionCall& a,
                                       Index tile_rows);

}  // namespace stoker::cuda
