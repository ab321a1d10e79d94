// Where a tape meets the rest of the runtime.
#pragma once

#include <atomic>
#include <functional>

#include "stoker/experimental/call.hpp"

namespace stoker::tape {

/// On all threads. While it is 0, a call pays for nothing but reading it.
inline std::atomic<int> open_tapes = 0;

/// Launches a checked call, and notes it if this thread has a tape. A copy from the host is a call
/// with only an output.
void observe(const experimental::Call& call, bool outputs_are_new,
             const std::function<void()>& launch);

}  // namespace stoker::tape
