// What the convolutions share with their gradients.
#pragma once

#include "backends/cuda/products.hpp"

namespace stoker::cuda {

ConvArguments::Axis narrowed(const ops::ConvAxis& axis);

/// Makes the copy, of a source with that many channels in a group.
void gather_channels(const Call& call, const gpu::ConvRuns::Copy& copy, Index channels,
                     DType working);

}  // namespace stoker::cuda
