#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/format.hpp"

namespace stoker::cpu {

/// Turns `depth` rows of a panel, in whole units, into dense rows of 16 numbers.
template <class T>
using PanelDecoder = void (*)(const std::byte* panel, std::int64_t depth, T* rows);

/// It gives exactly what `dequantize` does.
PanelDecoder<float> block_decoder(Format format);

}  // namespace stoker::cpu
