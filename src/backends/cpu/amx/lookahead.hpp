// Tiles take in data faster than L3 or memory gives it, so the int8 kernel asks for it early.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "core/layout.hpp"

namespace stoker::cpu::amx {

/// Evenly spaced runs of memory.
struct Region {
  const std::byte* data = nullptr;
  std::int64_t bytes = 0;
  std::int64_t runs = 0;
  std::int64_t stride = 0;
};

/// Of the left operand, and of the right.
using Upcoming = std::array<Region, 2>;

/// Fetches regions into L2, a few lines in each of a kernel's steps. All at once would stall it.
class Lookahead {
 public:
  Lookahead(const Upcoming& regions, std::int64_t steps)
      : left_(regions[0], steps), right_(regions[1], steps) {}

  void step() {
    left_.step();
    right_.step();
  }

 private:
  static constexpr std::int64_t kLineBytes = 64;
  static constexpr std::int64_t kMostLines = 6;

  class Cursor {
   public:
    Cursor(const Region& region, std::int64_t steps)
        : rest_(region),
          lines_(std::min(kMostLines, ceil_div(region.runs * ceil_div(region.bytes, kLineBytes),
                                               std::max<std::int64_t>(steps, 1)))) {}

    void step() {
      if (rest_.runs == 0) return;
      const std::int64_t end = std::min(at_ + lines_ * kLineBytes, rest_.bytes);
#pragma GCC unroll 1
      for (; at_ < end; at_ += kLineBytes) __builtin_prefetch(rest_.data + at_, 0, 2);
      if (at_ < rest_.bytes) return;
      at_ = 0;
      rest_.data += rest_.stride;
      --rest_.runs;
    }

   private:
    Region rest_;
    std::int64_t lines_;
    std::int64_t at_ = 0;
  };

  Cursor left_;
  Cursor right_;
};

}  // namespace stoker::cpu::amx
