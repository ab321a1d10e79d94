#pragma once

#include <functional>
#include <string>

#include "stoker/device.hpp"

namespace stoker::cli {

/// Runs `calls`, and writes their launches in the Trace Event format, each with its share of the
/// device's ceilings. Those are measured afterwards.
void write_trace(const std::string& path, const Device& device, const std::function<void()>& calls);

}  // namespace stoker::cli
