#pragma once

#include "backends/cuda/launch.hpp"

namespace stoker::cuda {

/// Copies or casts `x` into `out`, as a step of another row.
void launch_cast(const Call& call, const Tensor& out, const Tensor& x);

}  // namespace stoker::cuda
