#pragma once

#include <cstdint>
#include <string_view>

namespace stoker {

/// A block format of quantised weights, laid out as in GGUF files.
enum class Format : std::uint8_t { q4_0, q8_0, q4_k, q6_k };

struct BlockSize {
  std::int64_t weights;
  std::int64_t bytes;
};

BlockSize block_size(Format format);

std::string_view to_string(Format format);
Format parse_format(std::string_view name);

}  // namespace stoker
