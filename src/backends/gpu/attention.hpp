// How both GPU backends cut up attention and rope.
#pragma once

#include <cstdint>
#include <functional>

#include "backends/gpu/fault.hpp"
#include "core/loop_nest.hpp"
#include "ops/attention.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::gpu {

/// Over the rows of rope: in the output, in x, and in the positions or else the tables.
LoopNest rope_rows(const ops::RopeCall& rope, const Tensor& out);

/// The rows of g and x that the gradients of rope's tables sum over.
struct RopeTokens {
  explicit RopeTokens(const experimental::Call& call);

  LoopNest rows;  ///< Seen as [sequences, heads, steps].
  std::int64_t sequences;
  std::int64_t steps;
  std::int64_t heads;
  std::int64_t sequence_stride = 0;  ///< In the positions.
};

/// Any output may be an input. So the tables' gradients are summed first, into the workspace as
/// [2, rows, R], and copied out last.
std::size_t rope_table_bytes(const experimental::Call& call);
/// Of the call's output 1 or 2, in the workspace.
Tensor summed_rope_table(const experimental::Call& call, std::size_t output);

/// The query rows that share a key head.
inline std::int64_t packed_rows(const ops::AttentionCall& a) {
  return a.queries * (a.heads / a.kv_heads);
}
/// Of `rows` packed rows each, in the whole call.
std::int64_t tile_count(const ops::AttentionCall& a, std::int64_t rows);

inline bool is_biased(const ops::AttentionCall& a) {
  return a.softcap > 0 || a.slopes.defined() || a.mask.defined();
}
inline Fault fault_of(const ops::AttentionCall& a) {
  return a.is_paged() ? Fault::paged_attention : Fault::attention;
}

/// Whether q, k, v and the output come in aligned runs of `run` elements, after any dense copy.
bool attention_aligned(const experimental::Call& call, std::int64_t run);

/// Why a call is better off without the matrix units.
experimental::Decline too_small_for_matrices(const ops::AttentionCall& a);

/// Into how many parts to split the keys of so many tiles, if `resident` workgroups fit at once.
std::int64_t split_count(const ops::AttentionCall& a, std::int64_t tiles, std::int64_t resident);

/// How a kernel on the matrix units cuts a call. Where the tiles are too few to fill the GPU, their
/// keys are split too, and each split leaves a state for each of its rows in the workspace: the
/// weighted sums, then a run of four that begins with the softmax's origin and its total.
struct MatrixTiling {
  /// `resident` workgroups fit on the GPU at once. `width` is the padded size of a value.
  MatrixTiling(const ops::AttentionCall& a, std::int64_t rows, std::int64_t width,
               std::int64_t resident);

  std::int64_t tiles;
  std::int64_t splits;
  Dims states;  ///< Of f32.
};

// The gradients take two kernels, so that no sum is shared and their bits repeat. In the first a
// workgroup owns some packed rows, meets their keys, and gives dq. In the second it owns some keys,
// meets their rows, and gives dk and dv.

/// As `attention_aligned`, for all the rows that the gradients read and write.
bool gradients_aligned(const experimental::Call& call, std::int64_t run);

/// What the first kernel leaves the second in the workspace. For each key head, four planes over
/// its packed rows: the softmax's origin, the inverse of its total, the weighted mean of dP, and
/// for the matrix units the log-sum-exp to base 2.
Dims statistics_shape(const ops::AttentionCall& a);
std::size_t statistics_bytes(const experimental::Call& call);

/// How either kernel cuts a call on the plain cores.
struct GradientTiling {
  GradientTiling(const ops::AttentionCall& a, bool owns_keys);

  /// The threads form a square, and each takes 4 by 4 pairs of a tile.
  std::int64_t side;
  std::int64_t blocks;  ///< Of 4 `side` columns, that a workgroup sums.
  std::int64_t parts;   ///< The workgroups that share a tile's columns.
  std::int64_t tiles;   ///< Of one key head.
  std::int64_t workgroups;
};

/// Adds `row` for each form of attention.
void add_attention_forms(experimental::Table& table, experimental::Kernel row,
                         const std::function<bool(const experimental::Signature&)>& takes = {});

}  // namespace stoker::gpu
