#pragma once

#include <span>

#include "dispatch/combiner.hpp"
#include "runtime/recording.hpp"

namespace stoker {

std::span<const Combiner> combiners_of(Backend backend);

/// Makes one step of each run of steps that a combiner of the device's backend takes.
void combine_steps(Recording& recording);

}  // namespace stoker
