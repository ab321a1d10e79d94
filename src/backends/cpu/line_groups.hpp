#pragma once

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstdint>

#include "backends/cpu/job.hpp"
#include "backends/cpu/tile.hpp"
#include "backends/sweep.hpp"

namespace stoker::cpu {

/// A sweep's lines in evenly spaced groups, each a thread's task. The grouping moves no result.
class LineGroups {
 public:
  struct Group {
    std::int64_t first;
    std::int64_t count;
  };

  /// A task takes `span` elements of each line, and there are `spans` such tasks for a group.
  LineGroups(const Sweep& sweep, int threads, std::int64_t span, std::int64_t spans = 1)
      : sweep_(sweep) {
    const std::int64_t inner = sweep.lines[0].extent;
    std::int64_t most = std::min(grain_for(span), kMostColumns);
    if (sweep.across) {
      // Wide groups read memory in long stretches, so they narrow only to give each thread one.
      const std::int64_t wanted = ceil_div(threads, sweep.lines.count() / inner * spans);
      most = std::min(round_up(std::max(most, ceil_div(inner, wanted)), 64), kMostColumns);
    }
    size_ = std::min(most, inner);
    per_inner_ = ceil_div(inner, size_);
    count_ = sweep.lines.count() / inner * per_inner_;
    grain_ = grain_for(size_ * span);
  }

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t grain() const { return grain_; }

  Group operator[](std::int64_t index) const {
    const std::int64_t inner = sweep_.lines[0].extent;
    const std::int64_t first = index % per_inner_ * size_;
    return {index / per_inner_ * inner + first, std::min(size_, inner - first)};
  }

  /// An operand's part of a group. The lines are its columns if the sweep goes across, else its
  /// rows.
  [[nodiscard]] Rows rows_of(const Tensor& tensor, int operand, Group group) const {
    const std::int64_t between = sweep_.lines[0].strides[operand];
    const std::int64_t within = sweep_.along[0].strides[operand];
    const Line first{static_cast<std::byte*>(tensor.data()), tensor.dtype(),
                     sweep_.across ? between : within};
    return {first.shifted(sweep_.lines.offset(operand, group.first)),
            sweep_.across ? within : between};
  }

  /// Calls `body(group, worker)` on all.
  template <class Body>
  void each(int threads, bool past_cache, const Body& body) const {
    parallel_for(threads, count_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t index = begin; index < end; ++index) body((*this)[index], worker);
      if (past_cache) hwy::FlushStream();
    });
  }

 private:
  const Sweep& sweep_;
  std::int64_t size_;
  std::int64_t per_inner_;
  std::int64_t count_;
  std::int64_t grain_;
};

}  // namespace stoker::cpu
