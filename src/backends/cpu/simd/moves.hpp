#pragma once

#include <cstddef>
#include <cstdint>

namespace stoker::cpu {

/// Loops that move elements of one size. Counts and steps are in elements.
struct MoveKernels {
  /// Writes `count` dense elements from a source whose step is 1, -1 or 0. See `writes_past_cache`.
  void (*write_run)(void* to, const void* from, std::int64_t from_step, std::int64_t count,
                    bool past_cache);
  /// Element [r, c] of `from` becomes element [c, r] of `to`.
  void (*transpose)(void* to, std::int64_t to_step, const void* from, std::int64_t from_step,
                    std::int64_t rows, std::int64_t columns);
};

const MoveKernels& move_kernels(std::size_t element_size);

}  // namespace stoker::cpu
