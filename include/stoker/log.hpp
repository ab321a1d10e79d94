#pragma once

#include <functional>
#include <string_view>

namespace stoker {

/// Sends the library's log lines to `sink`, or to standard error again if that is empty. They tell
/// only of what costs time, since a failure is an `Error`. `sink` gets one line at a time, on any
/// thread, and must not call Stoker. Once this returns, the previous one is no longer in use.
void set_log(std::function<void(std::string_view line)> sink);

}  // namespace stoker
