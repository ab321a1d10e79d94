// Carries out any index map, row by row.
#pragma once

#include <array>
#include <optional>

#include "backends/cpu/movement.hpp"
#include "backends/cpu/movement/mover.hpp"
#include "backends/cpu/movement/odometer.hpp"

namespace stoker::cpu {

template <class T>
class RowMover {
 public:
  explicit RowMover(const Mover<T>& mover) : mover_(mover), map_(mover.map) {}

  void run() const {
    read_forwards(mover_.map);
    mover_.in_parallel(map_.rows() * map_.inner().extent, 1,
                       [&](std::int64_t begin, std::int64_t end) { move_rows(begin, end); });
  }

 private:
  using Axis = ops::IndexMap::Axis;
  static constexpr std::int64_t kBufferLength = 16384 / sizeof(T);

  /// The columns of a row from `first` up to `end`.
  struct Part {
    std::int64_t first;
    std::int64_t end;
    std::int64_t ahead;  ///< From this row's source to one that is worth prefetching, or 0.
  };

  /// Turns round the outer axes that run backwards through the source, which is the colder side.
  static void read_forwards(ops::IndexMap& map) {
    for (Axis& axis : map.axes().first(map.rank - 1)) {
      if (axis.from_step >= 0 || axis.is_padded() || axis.index_step != 0 || axis.numbers_rows)
        continue;
      map.shift_source((axis.extent - 1) * axis.from_step);
      map.shift_target((axis.extent - 1) * axis.to_step);
      axis.from_step = -axis.from_step;
      axis.to_step = -axis.to_step;
    }
  }

  /// The elements from `begin` up to `end`, in the order of the walk.
  void move_rows(std::int64_t begin, std::int64_t end) const {
    const Axis& columns = map_.inner();
    const std::int64_t width = columns.extent;
    const std::span<const Axis> outer = map_.axes().first(map_.rank - 1);
    Odometer rows(outer, map_.border, begin / width);
    const std::int64_t lead = ceil_div(64 * kLine<T>, width);
    std::optional<Odometer> scout;
    if (end - begin >= 512 * kLine<T> && width <= 1024 * kLine<T>) {
      scout.emplace(outer, map_.border, begin / width + lead);
    }
    for (std::int64_t first = begin - begin % width; first < end; first += width, rows.advance()) {
      const RowOffsets row = looked_up(rows.offsets());
      std::int64_t ahead = 0;
      if (scout) {
        ahead = looked_up(scout->offsets()).from - row.from;
        // The processor sees to a source that simply goes on.
        if (ahead == lead * columns.length * columns.from_step && !map_.band) ahead = 0;
        scout->advance();
      }
      const Part part{std::max(begin - first, std::int64_t{0}), std::min(end - first, width),
                      ahead};
      if (columns.index_step != 0) {
        gather_row(row, part);
      } else if (map_.from_type != map_.to_type) {
        convert_row(row, part);
      } else {
        copy_row(row, part);
      }
    }
  }

  /// `row`, moved on by its index if it has one.
  [[nodiscard, gnu::always_inline]] RowOffsets looked_up(RowOffsets row) const {
    const ops::IndexMap::Lookup& lookup = map_.lookup;
    if (lookup.indices == nullptr || map_.inner().index_step != 0) return row;
    std::int64_t index = 0;
    with_indices(indices_, [&](const auto* indices) { index = indices[row.index]; });
    if (index < 0 || index > lookup.last) reject_index(mover_.call, index, lookup.last);
    if (lookup.period != 0) {
      row.to += index / lookup.period * lookup.period_step;
      index %= lookup.period;
    }
    row.to += lookup.moves_target ? index * lookup.step : 0;
    row.from += lookup.moves_target ? 0 : index * lookup.step;
    return row;
  }

  void convert_row(RowOffsets row, Part part) const {
    const Line from{const_cast<std::byte*>(map_.from), map_.from_type, map_.inner().from_step};
    const Line to{map_.to, map_.to_type, map_.inner().to_step};
    convert(from.shifted(row.from).from(part.first), to.shifted(row.to).from(part.first),
            part.end - part.first);
  }

  /// As runs that each have an evenly spaced source.
  [[gnu::always_inline]] void copy_row(RowOffsets row, Part part) const {
    const Axis& columns = map_.inner();
    const PadMode border = map_.border;
    std::int64_t before = columns.before;
    std::int64_t length = row.filled || map_.from == nullptr ? 0 : columns.length;
    if (map_.band) {
      before = std::max<std::int64_t>(row.number + map_.band->first, 0);
      length = std::min(row.number + map_.band->end, columns.extent) - before;
      row.from += before * columns.from_step;
    }
    for (std::int64_t column = part.first, count = 0; column < part.end; column += count) {
      std::int64_t at = column - before;
      if (border == PadMode::circular && at >= length) at = beyond_border(at, length, border);
      T* to = mover_.target(row.to + column * columns.to_step);
      count = part.end - column;
      if (at >= 0 && at < length) {
        count = std::min(count, length - at);
        const T* from = mover_.source(row.from + at * columns.from_step);
        const T* lowest = columns.from_step < 0 ? from + 1 - count : from;
        mover_.write(to, columns.to_step, from, columns.from_step, count,
                     part.ahead != 0 ? lowest + part.ahead : nullptr);
        continue;
      }
      if (at < 0) count = std::min(count, -at);
      at = beyond_border(at, length, border);
      mover_.write(to, columns.to_step,
                   at < 0 ? &fill_ : mover_.source(row.from + at * columns.from_step),
                   border == PadMode::reflect ? -columns.from_step : 0, count);
    }
  }

  [[gnu::noinline]] void gather_row(RowOffsets row, Part part) const {
    const Axis& columns = map_.inner();
    alignas(kCacheLine) std::array<T, kBufferLength> buffer;
    for (std::int64_t first = part.first; first < part.end; first += kBufferLength) {
      const std::int64_t count = std::min(kBufferLength, part.end - first);
      const T* from = mover_.source(row.from + first * columns.from_step);
      T* to = mover_.target(row.to + first * columns.to_step);
      const bool staged = mover_.past_cache || columns.to_step != 1;
      with_indices(indices_, [&](const auto* indices) {
        pick(staged ? buffer.data() : to, from, indices + row.index + first * columns.index_step,
             count, from + part.ahead + first);
      });
      if (staged) mover_.write(to, columns.to_step, buffer.data(), 1, count);
    }
  }

  template <class Index>
  void pick(T* to, const T* from, const Index* indices, std::int64_t count,
            const T* upcoming) const {
    const Axis columns = map_.inner();
    const std::int64_t step = map_.lookup.step;
    const auto limit = static_cast<std::uint64_t>(map_.lookup.last + 1);
    const auto checked = [&](std::int64_t index) {
      if (static_cast<std::uint64_t>(index) >= limit)
        reject_index(mover_.call, index, map_.lookup.last);
      return index;
    };
    std::int64_t i = 0;
    // Along a dense row, which the indices visit in no order that the processor could foresee.
    for (; step == 1 && columns.index_step == 1 && columns.from_step == 0 && i + 8 <= count;
         i += 8) {
      __builtin_prefetch(upcoming + i, 0, 2);
      for (int k = 0; k < 8; ++k) to[i + k] = from[checked(indices[i + k])];
    }
    for (; i < count; ++i)
      to[i] = from[checked(indices[i * columns.index_step]) * step + i * columns.from_step];
  }

  const Mover<T>& mover_;
  const ops::IndexMap& map_;
  T fill_ = static_cast<T>(map_.fill);
  Line indices_ = map_.lookup.indices ? Line::along(*map_.lookup.indices, 0) : Line{};
};

}  // namespace stoker::cpu
