// How both GPU backends share a sweep among threads.
//
// A team of threads takes a line, in batches of which each member holds a few runs in registers. A
// block is a tile of several teams. Where lines are few and long they are split, and each split
// leaves a partial result in the workspace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "backends/sweep.hpp"

namespace stoker::gpu {

/// What a thread reads at once.
enum class Access : std::uint8_t {
  rows,       ///< An aligned run along its line.
  columns,    ///< An aligned run across neighbouring lines, all of which its team takes.
  scattered,  ///< The same elements as `rows`, one by one, so that alignment changes no result.
};

enum class Work : std::uint8_t {
  reduce,
  scan,
  norm,     ///< Reads each line twice, unless it is a single batch.
  softmax,  ///< The same, but its splits may also meet.
};

/// What a backend's kernels are made of, for one dtype.
struct TeamShape {
  int run;            ///< The elements that one access takes along a line. A batch has four each.
  int column_run;     ///< The lines that one access takes. 0 if there are no aligned accesses.
  int least_threads;  ///< In a block.
  int most_threads;
  /// How many blocks may wait for one another, each with four batches on the chip. May be 0.
  int most_meeting;
};

struct Tiling {
  /// `operands` are those of the sweep that are accessed in runs. Without `in_runs`, none can be.
  Tiling(const Sweep& sweep, Work work, const TeamShape& shape,
         std::initializer_list<const Tensor*> operands, bool in_runs = true);

  /// Room for each team's partial result in each split.
  [[nodiscard]] std::size_t workspace_bytes() const {
    return splits > 1 ? static_cast<std::size_t>(tiles * splits * (threads / members) * 64) : 0;
  }

  Access access = Access::scattered;
  int threads = 256;
  int members = 1;    ///< Of a team.
  int only_runs = 0;  ///< If a line is one batch, the runs of a member: 1, 2 or 4. Otherwise 0.
  std::int64_t tiles = 0;
  std::int64_t splits = 1;
  std::int64_t span = 0;  ///< The length of a split.
  /// The splits keep their elements and wait for one another, which spares a second reading.
  bool meets = false;
};

/// All that a backend brings to the reductions, cumsum, the softmaxes and the norms.
struct SweepBackend {
  Backend backend;
  TeamShape (*shape)(const experimental::Call&);
  /// For the rows that do arithmetic. May be null.
  experimental::Decline (*supports)(const experimental::Call&);
  void (*reduce)(const experimental::Call&, const Sweep&, const Tiling&, ops::Fold);
  void (*cumsum)(const experimental::Call&, const Sweep&, const Tiling&);
  void (*softmax)(const experimental::Call&, const Sweep&, const Tiling&, bool logarithm);
  void (*norm)(const experimental::Call&, const Sweep&, const Tiling&, const ops::NormCall&);
};

void add_sweep_rows(experimental::Table& table, const SweepBackend& backend);

}  // namespace stoker::gpu
