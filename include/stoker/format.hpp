#pragma once

#include <cstdint>
#include <string_view>

namespace stoker {

/// A block format of quantised weights, laid out as in GGUF files. `nf4` is laid out as
/// bitsandbytes does it: its blocks are single bytes of two codes, whose scales lie apart.
enum class Format : std::uint8_t {
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q8_1,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  q8_k,
  iq4_nl,
  iq4_xs,
  mxfp4,
  nf4,
};

struct BlockSize {
  std::int64_t weights;
  std::int64_t bytes;
};

BlockSize block_size(Format format);

std::string_view to_string(Format format);
Format parse_format(std::string_view name);

}  // namespace stoker
