#pragma once

#include <cstdint>

#include "backends/cpu/line.hpp"
#include "ops/nf4.hpp"

namespace stoker::cpu {

/// A row's `codes` and `absmax` may have any strides.
void quantize_nf4_line(const ops::Nf4Scales& scales, const Line& absmax, const Line& x,
                       const Line& codes);
void dequantize_nf4_line(const ops::Nf4Scales& scales, const Line& absmax, const Line& codes,
                         const Line& out);

}  // namespace stoker::cpu
