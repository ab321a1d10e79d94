// Carries out the plain index maps whose rows are too short or too far apart to take one by one.
#pragma once

#include <array>

#include "backends/cpu/movement/mover.hpp"
#include "backends/cpu/movement/odometer.hpp"

namespace stoker::cpu {

template <class T>
class TileMover {
 public:
  explicit TileMover(const Mover<T>& mover) : mover_(mover), map_(mover.map) {}

  /// Returns false, having done nothing, if the map is not of that kind.
  [[nodiscard]] bool try_run() {
    if (map_.rank == 1 || !map_.is_plain()) return false;
    const std::int64_t width = map_.inner().extent;
    if (map_.arrange_for_tiles(kShortRun)) {
      for_each_tile(kSide, kSide, &TileMover::transpose_tile);
    } else if (width < kShortRun) {
      for_each_tile(8 * kSide, kShortRun, &TileMover::copy_columns);
    } else if (width <= 4 * kSide) {
      if (mover_.past_cache && width >= kSide) follow_source();
      for_each_tile(kSide, 4 * kSide, &TileMover::copy_rows);
    } else {
      return false;
    }
    return true;
  }

 private:
  using Axis = ops::IndexMap::Axis;
  /// Of a tile, and of the shortest run that streams at full speed wherever it goes.
  static constexpr std::int64_t kSide = std::min<std::int64_t>(4 * kLine<T>, 128);

  /// Scattered runs are written as fast as one long run, but read at half the speed.
  void follow_source() {
    const std::span<Axis> outer = map_.axes().first(map_.rank - 1);
    const auto nearest = std::ranges::min_element(
        outer, {}, [](const Axis& axis) { return std::abs(axis.from_step); });
    std::rotate(nearest, nearest + 1, outer.end());
  }

  /// Of the two innermost axes: `height` rows that begin at `to` and `from`, and their columns from
  /// `first`.
  struct Tile {
    T* to;
    const T* from;
    std::int64_t height;
    std::int64_t first;
  };

  [[nodiscard]] const Axis& row_axis() const { return map_.all_axes[map_.rank - 2]; }

  /// Of a plain map, in the order of a transposed source.
  void for_each_tile(std::int64_t height, std::int64_t width,
                     void (TileMover::*move_tile)(const Tile&) const) const {
    const Axis& rows = row_axis();
    const std::int64_t across = ceil_div(map_.inner().extent, width);
    const std::int64_t down = ceil_div(rows.extent, height);
    const std::int64_t count = map_.rows() / rows.extent * across * down;
    const std::int64_t size = std::min(width, map_.inner().extent) * std::min(height, rows.extent);
    mover_.in_parallel(count, size, [&](std::int64_t begin, std::int64_t end) {
      Odometer matrices(map_.axes().first(map_.rank - 2), map_.border, begin / (across * down));
      for (std::int64_t tile = begin; tile < end; ++tile) {
        const std::int64_t row = tile % down * height;
        const std::int64_t column = tile / down % across * width;
        if (tile > begin && row == 0 && column == 0) matrices.advance();
        (this->*move_tile)({mover_.target(matrices.offsets().to + row * rows.to_step),
                            mover_.source(matrices.offsets().from + row * rows.from_step),
                            std::min(height, rows.extent - row), column});
      }
    });
  }

  /// Returns false, having done nothing, unless the rows are whole cache lines that are to be
  /// streamed.
  [[nodiscard]] bool stream_rows(SpacedRows<T> to, SpacedRows<const T> from,
                                 SpacedRows<const T> upcoming, std::int64_t height,
                                 std::int64_t width) const {
    if (!mover_.past_cache || head_of(to.first) != 0 || (to.step | width) % kLine<T> != 0)
      return false;
    mover_.kernels.stream_lines(to.as_bytes(), from.as_bytes(), upcoming.as_bytes(), height,
                                width / kLine<T>);
    return true;
  }

  void copy_columns(const Tile& tile) const {
    const Axis& columns = map_.inner();
    for (std::int64_t c = 0; c < columns.extent; ++c) {
      mover_.write(tile.to + c * columns.to_step, row_axis().to_step,
                   tile.from + c * columns.from_step, row_axis().from_step, tile.height);
    }
  }

  void copy_rows(const Tile& tile) const {
    const Axis columns = map_.inner();
    const Axis rows = row_axis();
    const SpacedRows<const T> upcoming{tile.from + 16 * rows.from_step, rows.from_step};
    if (columns.to_step == 1 && columns.from_step == 1 &&
        stream_rows({tile.to, rows.to_step}, {tile.from, rows.from_step}, upcoming, tile.height,
                    columns.extent))
      return;
    for (std::int64_t r = 0; r < tile.height; ++r) {
      const T* from = tile.from + r * rows.from_step;
      mover_.write(tile.to + r * rows.to_step, columns.to_step, from, columns.from_step,
                   columns.extent, upcoming.first + r * upcoming.step);
    }
  }

  void transpose_tile(const Tile& tile) const {
    auto [to, from, height, first] = tile;
    const Axis& columns = map_.inner();
    const std::int64_t to_step = row_axis().to_step;
    // A streamed row is cut only between cache lines, and so may end up to a line later.
    const bool ragged = mover_.past_cache && (head_of(to) != 0 || to_step % kLine<T> != 0);
    const std::int64_t width = std::min(ragged ? kSide + kLine<T> : kSide, columns.extent - first);
    from += first * columns.from_step;
    alignas(kCacheLine) std::array<T, kSide*(kSide + kLine<T>)> buffer;
    mover_.kernels.transpose(buffer.data(), width, from, columns.from_step, width, height);
    const SpacedRows<const T> upcoming{from + kSide, columns.from_step};
    if (!ragged &&
        stream_rows({to + first, to_step}, {buffer.data(), width}, upcoming, height, width))
      return;
    for (std::int64_t r = 0; r < height; ++r) {
      T* row = to + r * to_step + first;
      const std::int64_t head = ragged ? head_of(row) : 0;
      const std::int64_t begin = first > 0 ? head : 0;
      const std::int64_t count = std::min(head + kSide, width) - begin;
      mover_.write(row + begin, 1, buffer.data() + r * width + begin, 1, count,
                   upcoming.first + r * upcoming.step);
    }
  }

  const Mover<T>& mover_;
  ops::IndexMap& map_;
};

}  // namespace stoker::cpu
