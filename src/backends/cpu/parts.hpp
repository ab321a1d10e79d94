// Sums that several tasks make in parts. Adding those in order keeps the bits free of the threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/device/team.hpp"
#include "backends/cpu/line.hpp"
#include "core/layout.hpp"

namespace stoker::cpu {

/// All elements of a dense tensor.
inline Line flat(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()), tensor.dtype()};
}

/// Adds up the rows of `sums` [parts, count].
template <class T>
void add_parts(int threads, const T* sums, std::int64_t parts, const Line& out,
               std::int64_t count) {
  constexpr std::int64_t kRun = 1024;
  parallel_for_each(threads, ceil_div(count, kRun), grain_for(kRun * parts),
                    [&](std::int64_t run, int) {
                      const std::int64_t first = run * kRun;
                      const std::int64_t length = std::min(kRun, count - first);
                      std::array<T, kRun> totals{};
                      for (std::int64_t part = 0; part < parts; ++part) {
                        for (std::int64_t i = 0; i < length; ++i)
                          totals[i] += sums[part * count + first + i];
                      }
                      write(totals.data(), out.from(first), length);
                    });
}

}  // namespace stoker::cpu
