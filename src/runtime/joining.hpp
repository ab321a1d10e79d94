#pragma once

#include <functional>

#include "runtime/recording.hpp"

namespace stoker {

/// Makes one step of each run of steps that have the same options and a row that `joins_calls`,
/// unless one of them writes what another touches. No step moves past an interlude.
void join_steps(Recording& recording);

/// Checks all of `calls`, and only then launches them, joined. In a capture they are just recorded.
void run_joined(const Device& device, const std::function<void()>& calls);

}  // namespace stoker
