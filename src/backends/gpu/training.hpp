// How both GPU backends plan the loss, the optimiser and the gradients that sweep lines.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/backward_sweeps.hpp"
#include "backends/gpu/teams.hpp"
#include "ops/loss.hpp"
#include "ops/optimizer.hpp"

namespace stoker::gpu {

/// A team takes a row. Beforehand one block counts the rows, if the gradient needs that, and
/// afterwards one adds their losses. The workspace holds the count, and then the losses.
struct LossPlan {
  static constexpr std::int64_t kLossesAt = 64;

  LossPlan(const experimental::Call& call, TeamShape shape);

  [[nodiscard]] bool adds_losses() const { return loss.options.reduction != LossReduction::none; }
  [[nodiscard]] std::size_t workspace_bytes() const { return kLossesAt + 8 * loss.rows; }

  ops::LossCall loss;
  Sweep sweep;
  Tiling tiling;
};

/// Each team takes every `teams`th row, and sums its terms of dweight and dbias into a row of the
/// workspace. A second launch adds those rows, in an order that depends on the shape alone.
struct NormBackwardPlan {
  /// Of the second launch: the columns that a block takes.
  static constexpr int kColumns = 8;

  /// The device runs about `resident` threads of this kernel at once.
  NormBackwardPlan(const experimental::Call& call, bool centred, TeamShape shape,
                   std::int64_t resident);

  [[nodiscard]] std::size_t workspace_bytes() const {
    return partial_rows * sums * width * size_of(accumulator_of(norm.x.dtype()));
  }

  ops::NormBackwardCall norm;
  Sweep sweep;
  Tiling tiling;
  std::int64_t width;
  int sums;  ///< How many of dweight and dbias there are.
  std::int64_t teams;
  std::int64_t partial_rows;  ///< The teams that have a row at all.
};

/// The parameters that one launch of AdamW updates. They share the options that are tensors.
struct AdamWBatch {
  /// Their descriptions fit the 4 KB of a CUDA kernel's arguments.
  static constexpr std::size_t kMost = 64;
  /// A block has 256 threads, each of which takes four runs of four.
  static constexpr std::int64_t kBlockElements = 4096;

  struct Member {
    ops::AdamWPart part;
    std::int64_t first_block;
    bool in_runs;  ///< All its tensors are aligned to runs of four.
  };

  std::span<const Member> members;
  std::int64_t blocks;
};

/// All that a backend brings to these operators.
struct TrainingBackend {
  Backend backend;
  TeamShape (*shape)(const experimental::Call&);
  std::int64_t (*resident_threads)(const experimental::Call&);
  experimental::Decline (*supports)(const experimental::Call&);  ///< May be null.
  void (*softmax)(const experimental::Call&, const Sweep&, const Tiling&, bool logarithm);
  void (*amax)(const experimental::Call&, const Sweep&, const Tiling&);
  void (*norm)(const experimental::Call&, const NormBackwardPlan&);
  void (*pad)(const experimental::Call&);
  void (*cross_entropy)(const experimental::Call&, const LossPlan&);
  void (*adamw)(const experimental::Call&, const AdamWBatch&);
};

void add_training_rows(experimental::Table& table, const TrainingBackend& backend);

}  // namespace stoker::gpu
