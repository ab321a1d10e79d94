#pragma once

#include <cstdint>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::ops {

/// The operands of cache_write_at: copy `src` to `block`, moved on by pos times `step` elements.
struct CacheWriteCall {
  explicit CacheWriteCall(const experimental::Call& call);

  const Tensor& src;
  const Tensor& pos;
  Tensor block;  ///< The part of dst that position 0 writes.
  std::int64_t step = 0;
  std::int64_t last_position = 0;  ///< A position outside [0, this] is out_of_range.
};

}  // namespace stoker::ops
