#pragma once

#include "ops/index_map.hpp"

namespace stoker::vulkan {

/// Carries out a map, as all or part of a call.
void dispatch_move(const experimental::Call& call, const ops::IndexMap& map);

}  // namespace stoker::vulkan
