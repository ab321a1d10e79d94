#pragma once

#include <string>

namespace stoker::vulkan {

/// A compute shader's SPIR-V, from the disk cache or from glslang. `source` may include the
/// embedded files by their names.
std::string compile(const std::string& source);

}  // namespace stoker::vulkan
