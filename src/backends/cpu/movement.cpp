// The driver of index maps.
#include "backends/cpu/movement.hpp"

#include <hwy/cache_control.h>

#include <array>
#include <cstdlib>

#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/line.hpp"
#include "backends/cpu/simd/moves.hpp"
#include "core/fail.hpp"

namespace stoker::cpu {
namespace {

using ops::IndexMap;
using Axis = IndexMap::Axis;

/// The source's position for `at`, which is outside [0, length). Negative for a constant.
std::int64_t beyond_border(std::int64_t at, std::int64_t length, PadMode border) {
  switch (border) {
    case PadMode::constant: return -1;
    case PadMode::replicate: return at < 0 ? 0 : length - 1;
    case PadMode::reflect: return at < 0 ? -at : 2 * (length - 1) - at;
    default: return at % length;
  }
}

/// Steps through the outer axes of a map.
class Odometer {
 public:
  struct Offsets {
    std::int64_t to = 0;
    std::int64_t from = 0;
    std::int64_t index = 0;
    std::int64_t number = 0;
    bool filled = false;
  };

  Odometer(std::span<const Axis> axes, PadMode border, std::int64_t first)
      : axes_(axes), border_(border) {
    for (std::size_t axis = axes.size(); axis-- > 0;) {
      positions_[axis] = first % axes[axis].extent;
      first /= axes[axis].extent;
    }
    update_from(0);
  }

  [[nodiscard]] const Offsets& offsets() const { return sums_[axes_.size()]; }

  void advance() {
    std::size_t axis = axes_.size();
    while (axis > 0 && ++positions_[axis - 1] == axes_[axis - 1].extent) positions_[--axis] = 0;
    if (axis > 0) update_from(axis - 1);
  }

 private:
  void update_from(std::size_t outermost) {
    for (std::size_t i = outermost; i < axes_.size(); ++i) {
      const Axis& axis = axes_[i];
      const Offsets& outer = sums_[i];
      const std::int64_t position = positions_[i];
      std::int64_t at = position - axis.before;
      if (at < 0 || at >= axis.length) at = beyond_border(at, axis.length, border_);
      sums_[i + 1] = {outer.to + position * axis.to_step, outer.from + at * axis.from_step,
                      outer.index + position * axis.index_step,
                      axis.numbers_rows ? position : outer.number, outer.filled || at < 0};
    }
  }

  std::span<const Axis> axes_;
  PadMode border_;
  std::array<std::int64_t, kMaxRank> positions_;
  std::array<Offsets, kMaxRank + 1> sums_;  ///< Entry i is over the first i axes.
};

/// T has the size of the target's elements.
template <class T>
class Mover {
 public:
  Mover(const Call& call, IndexMap& map)
      : call_(call),
        map_(map),
        past_cache_(byte_count(*(call.op->aliasing == experimental::Aliasing::updates && map.from
                                     ? map.source
                                     : map.target)) >= kLeastStreamedBytes),
        fill_(static_cast<T>(map.fill)) {}

  void run() {
    const bool narrow = map_.rank > 1 && map_.inner().extent < kShortRun && map_.is_plain();
    if (map_.arrange_for_tiles(kShortRun) || narrow) {
      move_tiles();
      return;
    }
    const std::int64_t width = map_.inner().extent;
    in_parallel(map_.rows() * width, 1, [&](std::int64_t begin, std::int64_t end) {
      Odometer rows(map_.axes().first(map_.rank - 1), map_.border, begin / width);
      for (std::int64_t row = begin - begin % width; row < end; row += width, rows.advance()) {
        move_row(rows.offsets(), std::max(begin - row, std::int64_t{0}),
                 std::min(end - row, width));
      }
    });
  }

 private:
  static constexpr std::size_t kLeastStreamedBytes = std::size_t{24} << 20U;
  /// Below this, a plain loop beats a call.
  static constexpr std::int64_t kShortRun = 8;
  static constexpr std::int64_t kBufferLength = 16384 / sizeof(T);

  /// Over `count` items of `size` elements.
  template <class Body>
  void in_parallel(std::int64_t count, std::int64_t size, const Body& body) const {
    // Each streamed range ends by waiting for memory, so those are longer.
    const std::int64_t grain = (past_cache_ ? 1 << 19 : 1 << 16) / sizeof(T);
    parallel_for(threads_of(call_), count, ceil_div(grain, size),
                 [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
                   body(begin, end);
                   if (past_cache_) hwy::FlushStream();
                 });
  }

  [[nodiscard]] T* target(std::int64_t offset) const {
    return reinterpret_cast<T*>(map_.to) + offset;
  }
  [[nodiscard]] const T* source(std::int64_t offset) const {
    return reinterpret_cast<const T*>(map_.from) + offset;
  }

  void write(T* to, std::int64_t to_step, const T* from, std::int64_t from_step,
             std::int64_t count) const {
    if (count >= kShortRun && to_step == 1 && std::abs(from_step) <= 1) {
      kernels_.write_run(to, from, from_step, count, past_cache_);
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
    }
  }

  [[nodiscard]] std::int64_t checked(std::int64_t index) const {
    if (index < 0 || index > map_.lookup.last) reject_index(call_, index, map_.lookup.last);
    return index;
  }

  void look_up(Odometer::Offsets& row) const {
    const IndexMap::Lookup& lookup = map_.lookup;
    std::int64_t index = 0;
    with_indices(*lookup.indices,
                 [&](const auto* indices) { index = checked(indices[row.index]); });
    if (lookup.period != 0) {
      row.to += index / lookup.period * lookup.period_step;
      index %= lookup.period;
    }
    (lookup.moves_target ? row.to : row.from) += index * lookup.step;
  }

  /// The columns from `first` up to `end`.
  void move_row(Odometer::Offsets row, std::int64_t first, std::int64_t end) const {
    Axis columns = map_.inner();
    if (columns.index_step != 0) {
      with_indices(*map_.lookup.indices,
                   [&](const auto* indices) { gather_row(row, indices + row.index, first, end); });
      return;
    }
    if (map_.lookup.indices) look_up(row);
    if (map_.from_type != map_.to_type) {
      const Line from{const_cast<std::byte*>(map_.from), map_.from_type, columns.from_step};
      const Line to{map_.to, map_.to_type, columns.to_step};
      convert(from.shifted(row.from).from(first), to.shifted(row.to).from(first), end - first);
      return;
    }
    if (map_.band) {
      columns.before = std::max<std::int64_t>(row.number + map_.band->first, 0);
      columns.length = std::min(row.number + map_.band->end, columns.extent) - columns.before;
      row.from += columns.before * columns.from_step;
    }
    if (row.filled || map_.from == nullptr) columns.length = 0;
    while (first < end) first += move_run(row, columns, first, end - first);
  }

  /// Moves as many of `most` columns as have evenly spaced sources, and says how many.
  [[nodiscard]] std::int64_t move_run(const Odometer::Offsets& row, const Axis& columns,
                                      std::int64_t first, std::int64_t most) const {
    T* to = target(row.to + first * columns.to_step);
    std::int64_t at = first - columns.before;
    if (map_.border == PadMode::circular && at >= columns.length) at %= columns.length;
    const bool inside = at >= 0 && at < columns.length;
    const std::int64_t count = std::min(most, inside ? columns.length - at : at < 0 ? -at : most);
    const int direction = inside ? 1 : map_.border == PadMode::reflect ? -1 : 0;
    if (!inside) at = beyond_border(at, columns.length, map_.border);
    write(to, columns.to_step, at < 0 ? &fill_ : source(row.from + at * columns.from_step),
          direction * columns.from_step, count);
    return count;
  }

  template <class Index>
  void gather_row(const Odometer::Offsets& row, const Index* indices, std::int64_t first,
                  std::int64_t end) const {
    const Axis columns = map_.inner();
    const std::int64_t step = map_.lookup.step;
    const auto limit = static_cast<std::uint64_t>(map_.lookup.last + 1);
    const T* from = source(row.from);
    alignas(kCacheLine) std::array<T, kBufferLength> buffer;
    for (; first < end; first += kBufferLength) {
      const std::int64_t count = std::min(kBufferLength, end - first);
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t index = indices[(first + i) * columns.index_step];
        if (static_cast<std::uint64_t>(index) >= limit)
          reject_index(call_, index, map_.lookup.last);
        buffer[i] = from[index * step + (first + i) * columns.from_step];
      }
      write(target(row.to + first * columns.to_step), columns.to_step, buffer.data(), 1, count);
    }
  }

  /// Cuts the two innermost axes into tiles that stay in cache.
  void move_tiles() const {
    const Axis& columns = map_.inner();
    const Axis& rows = map_.axes()[map_.rank - 2];
    const std::int64_t width = std::min<std::int64_t>(columns.extent, 256 / sizeof(T));
    const std::int64_t height = 64;
    const std::int64_t across = ceil_div(columns.extent, width);
    const std::int64_t down = ceil_div(rows.extent, height);
    const std::int64_t count = map_.rows() / rows.extent * across * down;
    const std::int64_t size = width * std::min(height, rows.extent);
    in_parallel(count, size, [&](std::int64_t begin, std::int64_t end) {
      Odometer matrices(map_.axes().first(map_.rank - 2), map_.border, begin / (across * down));
      for (std::int64_t tile = begin; tile < end; ++tile) {
        const std::int64_t row = tile % down * height;
        const std::int64_t column = tile / down % across * width;
        if (tile > begin && row == 0 && column == 0) matrices.advance();
        const Odometer::Offsets& at = matrices.offsets();
        move_tile(target(at.to + row * rows.to_step + column * columns.to_step),
                  source(at.from + row * rows.from_step + column * columns.from_step),
                  std::min(height, rows.extent - row), std::min(width, columns.extent - column));
      }
    });
  }

  void move_tile(T* to, const T* from, std::int64_t height, std::int64_t width) const {
    const Axis& columns = map_.inner();
    const Axis& rows = map_.axes()[map_.rank - 2];
    if (columns.extent < kShortRun) {
      for (std::int64_t c = 0; c < width; ++c) {
        write(to + c * columns.to_step, rows.to_step, from + c * columns.from_step, rows.from_step,
              height);
      }
      return;
    }
    alignas(kCacheLine) std::array<T, kBufferLength> buffer;
    kernels_.transpose(buffer.data(), width, from, columns.from_step, width, height);
    for (std::int64_t r = 0; r < height; ++r) {
      write(to + r * rows.to_step, 1, &buffer[r * width], 1, width);
    }
  }

  const Call& call_;
  IndexMap& map_;
  const MoveKernels& kernels_ = move_kernels(sizeof(T));
  bool past_cache_;
  T fill_;
};

/// The host can read the position, and so cut a ring into the parts before and after its end.
void move_ring(const Call& call, IndexMap map) {
  const IndexMap::Lookup lookup = std::exchange(map.lookup, {});
  std::int64_t first = 0;
  with_indices(*lookup.indices, [&](const auto* indices) { first = *indices; });
  if (first < 0) reject_index(call, first, lookup.last);
  first %= lookup.period;
  Axis lone{.extent = 1};
  const auto found = std::ranges::find_if(map.axes(), &Axis::numbers_rows);
  Axis& ring = found != map.axes().end() ? *found : lone;
  const auto move_part = [&](std::int64_t source, std::int64_t target, std::int64_t count) {
    if (count <= 0) return;
    ring = {.extent = count, .to_step = lookup.step, .from_step = ring.from_step, .length = count};
    IndexMap part = map;
    part.shift_source(source * ring.from_step);
    part.shift_target(target * ring.to_step);
    part.simplify();
    move(call, part);
  };
  const std::int64_t slices = ring.extent;
  const std::int64_t room = lookup.period - first;
  move_part(0, first, std::min(slices, room));
  move_part(room, 0, slices - room);
}

void concat(const Call& call) {
  const TeamLease lease;
  ops::for_each_piece(call, [&](const IndexMap& piece) { move(call, piece); });
}

}  // namespace

void move(const Call& call, IndexMap map) {
  // The dispatcher lets only `copy` through with its input as its output.
  if (map.to == map.from) return;
  with_bits_of(map.to_type, [&]<class T>(T) { Mover<T>(call, map).run(); });
}

void reject_index(const Call& call, std::int64_t index, std::int64_t last) {
  const auto unkeyed = std::ranges::find(call.op->inputs, false, &experimental::Input::keyed);
  fail(ErrorCode::out_of_range, "{} holds {}, which is outside [0, {}]", unkeyed->name, index,
       last);
}

void add_movement(Table& table) {
  for (const ops::MappedOperator& op : ops::mapped_operators()) {
    Kernel row = exacting_row(op.name, "index_map");
    row.layouts = op.layouts;
    row.run = [plan = op.plan, run = row.op == "cache_write_ring" ? move_ring : move](
                  const Call& call) { run(call, plan(call)); };
    add_rows(table, row, op.takes);
  }
  add_rows(table, with_function(exacting_row("concat", "index_map"), concat));
}

}  // namespace stoker::cpu
