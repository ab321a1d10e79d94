#pragma once

#include <string>

#include "stoker/format.hpp"

namespace stoker::vulkan {

/// A format's `Layout` in GLSL, which formats.glsl takes as FORMAT.
const std::string& layout_source(Format format);

}  // namespace stoker::vulkan
