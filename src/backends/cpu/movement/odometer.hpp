// The walk over the rows of an index map.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/index_map.hpp"

namespace stoker::cpu {

/// The source's position for `at`, which is outside [0, length). Negative for a constant.
inline std::int64_t beyond_border(std::int64_t at, std::int64_t length, PadMode border) {
  switch (border) {
    case PadMode::constant: return -1;
    case PadMode::replicate: return at < 0 ? 0 : length - 1;
    case PadMode::reflect: return at < 0 ? -at : 2 * (length - 1) - at;
    default: return at < 2 * length ? at - length : at % length;
  }
}

struct RowOffsets {
  std::int64_t to;
  std::int64_t from;
  std::int64_t index;
  std::int64_t number;
  bool filled;
};

/// Steps through the outer axes of a map, and comes round again at their end.
class Odometer {
 public:
  using Axis = ops::IndexMap::Axis;

  Odometer(std::span<const Axis> axes, PadMode border, std::int64_t first)
      : slow_(axes.first(axes.empty() ? 0 : axes.size() - 1)),
        fast_(axes.empty() ? Axis{.extent = 1, .length = 1} : axes.back()),
        border_(border),
        position_(first % fast_.extent),
        laps_(first / fast_.extent) {
    locate_lap();
  }

  [[nodiscard, gnu::always_inline]] RowOffsets offsets() const {
    return moved(lap_, fast_, position_);
  }

  void advance() {
    if (++position_ < fast_.extent) return;
    position_ = 0;
    ++laps_;
    locate_lap();
  }

 private:
  [[nodiscard, gnu::always_inline]] RowOffsets moved(const RowOffsets& row, const Axis& axis,
                                                     std::int64_t position) const {
    std::int64_t at = position - axis.before;
    if (at < 0 || at >= axis.length) at = beyond_border(at, axis.length, border_);
    return {row.to + position * axis.to_step, row.from + at * axis.from_step,
            row.index + position * axis.index_step, axis.numbers_rows ? position : row.number,
            row.filled || at < 0};
  }

  void locate_lap() {
    RowOffsets row{};
    std::int64_t rest = laps_;
    for (std::size_t i = slow_.size(); i-- > 0; rest /= slow_[i].extent) {
      row = moved(row, slow_[i], rest % slow_[i].extent);
    }
    lap_ = row;
  }

  std::span<const Axis> slow_;
  Axis fast_;
  PadMode border_;
  std::int64_t position_;
  std::int64_t laps_;
  RowOffsets lap_{};
};

}  // namespace stoker::cpu
