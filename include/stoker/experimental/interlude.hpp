#pragma once

#include <functional>

namespace stoker::experimental {

/// Calls `action` now or, in a capture, on each run of the plan: once the calls before it have been
/// queued, and before those after it are. It may use only tensors that outlive the capture.
void interlude(std::function<void()> action);

}  // namespace stoker::experimental
