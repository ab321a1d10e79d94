// What the host passes to the kernels that stage a packed weight. Both sides compile this file.
#pragma once

#include "backends/cuda/kernels/planes.cuh"
#include "backends/cuda/kernels/tensor_map.cuh"

namespace stoker::cuda {

/// x comes in panels of this depth, which fills a row of 128 bytes.
inline constexpr int kPanelDepth = 64;
/// Weights come in stages of several panels.
inline constexpr int kHalfStageDepth = 2 * kPanelDepth;
inline constexpr int kQuantStageDepth = 32 * Plane::kStageGroups;
/// Of a ring of stages or panels.
inline constexpr int kMostSlots = 16;
/// Of a block of matvec_mma.cu, and the rows that each takes.
inline constexpr int kMatvecWarps = 16;
inline constexpr int kWarpRows = 16;

/// The depth is cut into slices, each summed from 0, and their sums are added in order.
enum class Slicing : unsigned char {
  none,
  in_turn,        ///< One block takes them all.
  across_blocks,  ///< Each block takes one, and the last to finish adds them, to the same bits.
};

/// x in the order in which a quantised weight's decoder meets it.
struct ArrangeArguments {
  void* out;
  const void* x;
  int tokens;
  int depth;
};

struct StagedArguments {
  /// A weight of halves has one. A third axis can bring a tile's two halves from rows apart.
  TensorMap planes[Plane::kKinds] = {};
  TensorMap panels = {};    ///< Of x, if the copy engine brings it.
  const void* x = nullptr;  ///< Otherwise.
  void* out = nullptr;      ///< [tokens, rows]
  void* partial_sums = nullptr;
  unsigned* finished = nullptr;  ///< For each tile, how many of its slices.
  Scalars bias = {};
  int tokens = 0, rows = 0, depth = 0;
  int slices = 1;
  int weight_slots = 0, x_slots = 0;
  int early_slots = 0;       ///< Those that matvec_mma.cu fills before it asks for x.
  bool out_in_runs = false;  ///< Of four, aligned.
};

}  // namespace stoker::cuda
