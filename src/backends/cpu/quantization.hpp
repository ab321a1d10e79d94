#pragma once

#include <cstdint>

#include "backends/cpu/line.hpp"
#include "stoker/format.hpp"

namespace stoker::cpu {

/// Decodes `bytes` bytes of whole blocks, which may have any alignment and stride.
void dequantize_line(Format format, const Line& blocks, const Line& out, std::int64_t bytes);

}  // namespace stoker::cpu
