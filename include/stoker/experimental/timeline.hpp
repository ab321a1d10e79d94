#pragma once

#include <functional>
#include <string>
#include <vector>

#include "stoker/experimental/table.hpp"

namespace stoker::experimental {

struct TimedLaunch {
  const Kernel* row = nullptr;
  std::string call;
  Cost cost;
  double start = 0;  ///< In seconds, from the start of the timeline.
  double seconds = 0;
};

/// Runs `calls`, and times each launch of this thread, those of plans too. It waits for the device
/// around each, so none overlap. A GPU's times are from its own clock.
std::vector<TimedLaunch> timeline(const std::function<void()>& calls);

}  // namespace stoker::experimental
