// What the rows whose shaders build on team.glsl share.
#pragma once

#include <cstdint>
#include <string_view>

#include "backends/gpu/teams.hpp"
#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {

/// As team.glsl numbers them.
enum class Phase : std::uint8_t { whole, measure, write };

gpu::TeamShape team_shape(const Call& call);

/// With all that team.glsl needs. X is the call's first input, and Y its first output. Unless it
/// `computes`, the shader only compares bits.
Shader team_shader(const Call& call, std::string_view file, const Sweep& sweep,
                   const gpu::Tiling& tiling, Phase phase, int operands, bool computes = true);

/// Calls `dispatch(phase)` for each that the tiling needs.
template <class Dispatcher>
void each_phase(const gpu::Tiling& tiling, const Dispatcher& dispatch) {
  if (tiling.splits > 1) dispatch(Phase::measure);
  dispatch(tiling.splits > 1 ? Phase::write : Phase::whole);
}

}  // namespace stoker::vulkan
