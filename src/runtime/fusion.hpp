#pragma once

#include "runtime/recording.hpp"

namespace stoker {

/// Joins each elementwise step on floats to the later one that alone needs its result. The joined
/// step rounds where the two did, and so gives the same bits, unless both are `fast`.
void fuse_elementwise_steps(Recording& recording);

}  // namespace stoker
