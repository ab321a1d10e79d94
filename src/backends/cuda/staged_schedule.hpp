// How a product with a packed weight is spread over a Hopper GPU.
#pragma once

#include "backends/cuda/kernels/staged_arguments.cuh"
#include "backends/cuda/launch.hpp"

namespace stoker::cuda {

/// x [tokens, depth] times a weight [rows, depth].
struct StagedShape {
  [[nodiscard]] Index stages() const { return ceil_div(depth, stage_depth); }
  [[nodiscard]] Index padded_depth() const { return stages() * stage_depth; }

  Index tokens, rows, depth;
  bool quantised;
  int stage_depth;
  int stage_bytes;  ///< Of one row.
};

struct StagedSchedule {
  /// For matvec_mma.cu, whose tile is a warp's. Else for gemm_wgmma.cu.
  [[nodiscard]] bool by_warps() const { return tile_rows == kWarpRows; }

  int tile_rows, tile_tokens;
  int slices;
  Slicing slicing;
  int weight_slots, x_slots;
  int early_slots = 0;  ///< As in `StagedArguments`.
  Grid grid;
};

/// If `invariant`, the slices depend on the weight alone. A tiling is a tile's rows and tokens, and
/// the number of slices.
StagedSchedule schedule(const Gpu& gpu, const StagedShape& shape, bool invariant,
                        const experimental::Tiling& tiling);

}  // namespace stoker::cuda
