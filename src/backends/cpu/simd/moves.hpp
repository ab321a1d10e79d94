#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "backends/cpu/device/memory.hpp"

namespace stoker::cpu {

/// The elements from `to` up to the next cache line.
template <class T>
std::int64_t head_of(const T* to) {
  return static_cast<std::int64_t>(-std::bit_cast<std::uintptr_t>(to) % kCacheLine / sizeof(T));
}

/// Dense rows that begin `step` elements apart.
template <class T>
struct SpacedRows {
  using Byte = std::conditional_t<std::is_const_v<T>, const std::uint8_t, std::uint8_t>;

  [[nodiscard]] SpacedRows<Byte> as_bytes() const {
    return {reinterpret_cast<Byte*>(first), step * std::int64_t{sizeof(T)}};
  }

  T* first;
  std::int64_t step;
};

/// Loops that move elements of one size. Counts and steps are in elements.
struct MoveKernels {
  /// Writes `count` dense elements from a source whose step is 1, -1 or 0. Meanwhile it prefetches
  /// as many from `upcoming`, unless that is null. A jump to a cold source otherwise halves the
  /// speed.
  void (*write_run)(void* to, const void* from, std::int64_t from_step, std::int64_t count,
                    const void* upcoming);
  /// The same, past the cache: see `writes_past_cache`.
  void (*stream_run)(void* to, const void* from, std::int64_t from_step, std::int64_t count,
                     const void* upcoming);
  /// The same for many rows of whole cache lines, which a call for each would slow.
  void (*stream_lines)(SpacedRows<std::uint8_t> to, SpacedRows<const std::uint8_t> from,
                       SpacedRows<const std::uint8_t> upcoming, std::int64_t rows,
                       std::int64_t lines);
  /// Element [r, c] of `from` becomes element [c, r] of `to`.
  void (*transpose)(void* to, std::int64_t to_step, const void* from, std::int64_t from_step,
                    std::int64_t rows, std::int64_t columns);
};

const MoveKernels& move_kernels(std::size_t element_size);

}  // namespace stoker::cpu
