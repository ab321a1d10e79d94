// What both ways to walk an index map share.
#pragma once

#include <hwy/cache_control.h>

#include <cstdlib>

#include "backends/cpu/job.hpp"
#include "backends/cpu/simd/moves.hpp"
#include "ops/index_map.hpp"

namespace stoker::cpu {

/// Below this, a plain loop beats a call.
inline constexpr std::int64_t kShortRun = 8;

template <class T>
inline constexpr std::int64_t kLine = kCacheLine / sizeof(T);

/// As `writes_past_cache`, but an update counts only the part that it writes.
inline bool streams(const Call& call, const ops::IndexMap& map) {
  const bool updates = call.op->aliasing == experimental::Aliasing::updates;
  return byte_count(updates && map.from ? *map.source : *map.target) >= std::size_t{24} << 20U;
}

/// T has the size of the target's elements.
template <class T>
struct Mover {
  Mover(const Call& own_call, ops::IndexMap& own_map) : call(own_call), map(own_map) {}

  /// Over `count` items of `size` elements.
  template <class Body>
  void in_parallel(std::int64_t count, std::int64_t size, const Body& body) const {
    // Each streamed range ends by waiting for memory, so those are longer.
    const std::int64_t grain = (past_cache ? 1 << 19 : 1 << 16) / sizeof(T);
    parallel_for(threads_of(call), count, ceil_div(grain, size),
                 [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
                   body(begin, end);
                   if (past_cache) hwy::FlushStream();
                 });
  }

  [[nodiscard]] T* target(std::int64_t offset) const {
    return reinterpret_cast<T*>(map.to) + offset;
  }
  [[nodiscard]] const T* source(std::int64_t offset) const {
    return reinterpret_cast<const T*>(map.from) + offset;
  }

  void write(T* to, std::int64_t to_step, const T* from, std::int64_t from_step, std::int64_t count,
             const T* upcoming = nullptr) const {
    if (count < kShortRun || to_step != 1 || std::abs(from_step) > 1) {
      for (std::int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
    } else if (past_cache) {
      kernels.stream_run(to, from, from_step, count, upcoming);
    } else {
      kernels.write_run(to, from, from_step, count, upcoming);
    }
  }

  const Call& call;
  ops::IndexMap& map;
  const MoveKernels& kernels = move_kernels(sizeof(T));
  bool past_cache = streams(call, map);
};

}  // namespace stoker::cpu
