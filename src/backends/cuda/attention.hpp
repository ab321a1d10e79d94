// What the rows of attention and of its gradients share.
#pragma once

#include <algorithm>

#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/launch.hpp"
#include "backends/gpu/attention.hpp"

namespace stoker::cuda {

/// Beyond this, sums of key numbers would overflow 32 bits.
inline constexpr Index kMostKeys = Index{1} << 30;

inline Index deepest(const ops::AttentionCall& a) { return std::max(a.depth, a.value_depth); }

/// The limits of every row of the forward.
Decline attention_supported(const Call& call);

/// For `packs` owners on each key head, whose tiles each go over up to `met_lines` rows or keys.
TileOrder tile_order(const Call& call, const ops::AttentionCall& a, Index tiles, Index met_lines,
                     Index packs = 1);

/// Whether no outer axis is broadcast or reversed, as the copy engine needs.
bool steps_forward(const Tensor& x);

/// Halves [B, H, S, D] in boxes of `lines` by 64.
TensorMap map_of(const AttentionArguments::Operand& x, const Dims& shape, int lines);

/// Null for a tensor that was left out.
inline AttentionArguments::Operand operand_of(const Tensor& x, const Dims& strides) {
  if (!x.defined()) return {};
  return {x.data(), strides[0], strides[1], strides[2]};
}

AttentionArguments attention_arguments(const Call& call, const ops::AttentionCall& a,
                                       Index tile_rows);

void add_tensor_core_attention_rows(Table& table);

}  // namespace stoker::cuda
