// What the rows whose kernels build on team.cuh share.
#pragma once

#include "backends/cuda/kernels/sweep_arguments.cuh"
#include "backends/cuda/launch.hpp"
#include "backends/gpu/teams.hpp"

namespace stoker::cuda {

gpu::TeamShape team_shape(const Call& call);
Teams teams_of(const Call& call, const Sweep& sweep, const gpu::Tiling& tiling);
Grid grid_of(const gpu::Tiling& tiling);

template <int kOperands>
Walk<kOperands> walk_over(const Axes& axes) {
  Walk<kOperands> walk{.count = axes.count(), .rank = axes.rank(), .axes = {}};
  for (int axis = 0; axis < axes.rank(); ++axis) {
    walk.axes[axis].extent = axes[axis].extent;
    std::copy_n(axes[axis].strides.begin(), kOperands, walk.axes[axis].strides);
  }
  return walk;
}

/// A kernel whose template arguments are x's dtype, then those of its `Team`, then `more`.
template <class... More>
Program team_program(std::string_view file, std::string_view function, const Call& call,
                     const gpu::Tiling& tiling, const More&... more) {
  // Scattered calls are rare and slow to compile, so theirs are the fewest specialisations.
  const bool special = tiling.access != gpu::Access::scattered;
  return program(file, function, call.input(0).dtype(), tiling.threads,
                 static_cast<int>(tiling.access), special ? tiling.members : 0,
                 special ? tiling.only_runs : 0, more...);
}

template <class Arguments>
void launch_phases(const Call& call, const Program& kernel, const gpu::Tiling& tiling,
                   Arguments args) {
  launch(call, kernel, grid_of(tiling), args);
  if (args.teams.phase != Phase::measure) return;
  args.teams.phase = Phase::write;
  launch(call, kernel, grid_of(tiling), args);
}

}  // namespace stoker::cuda
