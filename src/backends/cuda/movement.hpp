#pragma once

#include "backends/cuda/launch.hpp"
#include "ops/index_map.hpp"

namespace stoker::cuda {

/// Carries out a map, as all or part of a call.
void launch_move(const Call& call, const ops::IndexMap& map);

}  // namespace stoker::cuda
