#pragma once

#include <functional>
#include <vector>

#include "stoker/device.hpp"

namespace stoker::cli {

double median(std::vector<double> values);

/// The seconds from an idle device until it has finished `work`.
double time_once(const Device& device, const std::function<void()>& work);

/// The median seconds that the operator calls in `calls` take, once warm. On a GPU they are
/// replayed from a plan, so that the kernels are timed and not their launches.
double time_calls(const Device& device, const std::function<void()>& calls);

}  // namespace stoker::cli
