#pragma once

#include "backends/cuda/launch.hpp"

namespace stoker::ops {
struct MapCall;
}

namespace stoker::cuda {

/// The source of the type `Printed`, whose `of(inputs, parameters)` computes the formula.
std::string printed(const ops::MapCall& formula);

/// Copies or casts `x` into `out`, as a step of another row.
void launch_cast(const Call& call, const Tensor& out, const Tensor& x);

}  // namespace stoker::cuda
