// What the convolutions share with their gradients.
#pragma once

#include "backends/vulkan/tiles.hpp"

namespace stoker::vulkan {

/// Adds what conv_geometry.glsl needs.
void bind_geometry(Shader& shader, const ops::Correlation& geometry);

/// Makes the copy, of a source with that many channels in a group, and returns its runs.
Tensor gather_channels(const Call& call, const gpu::ConvRuns::Copy& copy, Index channels,
                       bool halves);

}  // namespace stoker::vulkan
