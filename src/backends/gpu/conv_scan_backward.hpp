// How both GPU backends cut up the gradients of convolutions and scans. A sum that spans blocks of
// threads is made in parts, in the workspace, and those are then added in a fixed order.
#pragma once

#include <cstdint>

#include "backends/gpu/tiles.hpp"
#include "ops/conv_backward.hpp"
#include "ops/state_space_backward.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::gpu {

/// Elements in the workspace, of the type that the call computes in.
struct Scratch {
  std::int64_t offset;  ///< In bytes.
  std::int64_t count;
};

/// Adds up `sums` [outer, parts, inner] to `count` = outer * inner results.
struct SumOfParts {
  static constexpr int kThreads = 256;

  /// The threads that share a result: a power of two.
  [[nodiscard]] int lanes() const;
  [[nodiscard]] std::int64_t blocks() const;

  Scratch sums;
  std::int64_t parts;
  std::int64_t inner;
  const Tensor& out;
  std::int64_t count = out.numel();
  // The results go to runs of out's elements, which begin at `first` and lie `stride` apart.
  std::int64_t first = 0;
  std::int64_t run = count;
  std::int64_t stride = 0;
};

/// A block of threads takes each element of the result, for each part of the pixels.
struct DirectSum {
  static constexpr int kThreads = 128;

  const ops::PixelSum& of;
  ops::PixelSum::Parts parts;
  Scratch sums;
};

/// A matrix product for each group and each part of the pixels: rows by [blocks of channels, taps,
/// the channels of a block]. Both images are first copied as in `ConvRuns`.
struct TiledSum {
  TiledSum(const ops::PixelSum& weight, DType working_dtype);

  const ops::PixelSum& of;
  DType working;
  ConvRuns::Copy coarse;
  ConvRuns::Copy fine;
  std::int64_t columns;
  Tile tile;
  ops::PixelSum::Parts parts;
  Scratch sums;
};

/// Its first kernel finds the gradient before the activation, and in its second a block of threads
/// takes each channel of each sequence.
struct CausalConvPlan : ops::CausalConvBackwardCall {
  static constexpr int kThreads = 128;

  explicit CausalConvPlan(const experimental::Call& call);

  Scratch slopes;
  Scratch dw_sums;     ///< [batch, channel, tap]
  Scratch dbias_sums;  ///< [batch, channel]
};

/// A block of threads holds a tile of the state. The steps are cut into at most 8 segments, and
/// those into chunks. A first launch keeps the state before each segment. Then, from the last, a
/// launch for each keeps the state before its chunks, and goes back through these with all of a
/// chunk's states in registers. So only one segment's parts are ever in memory.
struct ScanPlan : ops::ScanBackwardCall {
  // The kernels repeat these sizes.
  static constexpr int kThreads = 128;
  static constexpr std::int64_t kChannels = 32;
  static constexpr std::int64_t kStates = 16;
  static constexpr std::int64_t kSteps = 16;

  /// The steps that a launch goes through.
  struct Pass {
    std::int64_t first;
    std::int64_t steps;
    bool retreats;
  };

  explicit ScanPlan(const experimental::Call& call);

  std::int64_t channel_tiles;
  std::int64_t state_tiles;
  std::int64_t blocks;
  std::int64_t segment_steps;
  std::int64_t segments;
  /// [slot, block, thread, 4]. Slot 0 carries q from one launch to the next, slot i has the state
  /// before segment i, and those of the chunks follow.
  Scratch checkpoints;
  Scratch channel_sums;  ///< [dx or ddt, batch, step of the pass, head, state tile, channel]
  Scratch state_sums;    ///< [db or dc, batch, step of the pass, head, channel tile, state]
  Scratch da_sums;       ///< [head, batch, channel, state]
};

/// What a backend brings to these rows. No function is called with nothing to do.
struct GradientRows {
  using Call = experimental::Call;

  Backend backend;
  /// Why the device cannot compute in a call's dtype, if it ever cannot.
  experimental::Decline (*declines_dtype)(const Call&);
  /// The name of the convolutions' row on the matrix units.
  const char* matrix_row;
  void (*add_parts)(const Call&, const SumOfParts&);
  void (*sum_directly)(const Call&, const DirectSum&);
  void (*sum_in_tiles)(const Call&, const TiledSum&);
  void (*causal_conv)(const Call&, const CausalConvPlan&);
  void (*scan)(const Call&, const ScanPlan&, const ScanPlan::Pass&);

  /// After the rows of the convolutions. This object must outlive the table.
  void add_to(experimental::Table& table) const;
};

}  // namespace stoker::gpu
