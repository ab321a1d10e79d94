#pragma once

#include <string>

namespace stoker::cuda {

/// no_device unless NVRTC can be loaded.
void expect_compiler();

/// A module for compute capability `architecture` (as 90), from the disk cache or from NVRTC.
/// `source` may include the embedded files.
std::string compile(const std::string& source, int architecture);

}  // namespace stoker::cuda
