#pragma once

#include <span>
#include <string>

namespace stoker::train {

/// An SVG image of one or more finite losses, the first of which is that of step 1.
std::string plot_losses(std::span<const float> losses);

}  // namespace stoker::train
