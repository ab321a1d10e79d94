#include "ops/index_map.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/layout.hpp"
#include "core/left_out.hpp"
#include "ops/exact.hpp"
#include "stoker/ops/indexing.hpp"

namespace stoker::ops {
namespace {

using experimental::Call;
using Axis = IndexMap::Axis;

constexpr Axis kOneStep{.extent = 1, .to_step = 1, .from_step = 1, .length = 1};

/// Folds `inner` into `outer`, if one walk can do the work of both.
bool merge(Axis& outer, const Axis& inner, PadMode border) {
  const bool scales = border == PadMode::constant || border == PadMode::circular;
  if (inner.is_padded() || (outer.is_padded() && !scales) || inner.numbers_rows ||
      outer.numbers_rows || outer.to_step != inner.to_step * inner.extent ||
      outer.from_step != inner.from_step * inner.extent ||
      outer.index_step != inner.index_step * inner.extent) {
    return false;
  }
  const Axis whole = outer;
  outer = inner;
  outer.extent *= whole.extent;
  outer.length *= whole.length;
  outer.before = whole.before * inner.extent;
  return true;
}

std::uint64_t repeated_bits(DType dtype, const Scalar& value) {
  std::uint64_t bits = bits_of(dtype, value);
  for (std::size_t width = 8 * size_of(dtype); width < 64; width *= 2) bits |= bits << width;
  return bits;
}

/// The shift in (-n, 0] that comes to the same on a ring of n.
std::int64_t backward_shift(std::int64_t shift, std::int64_t n) { return (shift % n - n) % n; }

Axis& axis_of(IndexMap& map, std::int64_t dim) {
  return map.axes()[dim < 0 ? dim + map.rank : dim];
}

// Each of these adjusts a map over the output, from the first input.

void copy(const Call& /*call*/, IndexMap& /*map*/) {}

void contiguous(const Call& call, IndexMap& map) {
  const auto& options = call.options<ContiguousOptions>();
  for (int axis = 0; axis < map.rank; ++axis) map.axes()[axis].from_step = (*options.strides)[axis];
  map.shift_source(*options.offset);
}

void transpose(const Call& call, IndexMap& map) {
  const auto& [dim0, dim1] = call.options<TransposeOptions>();
  std::swap(axis_of(map, *dim0).from_step, axis_of(map, *dim1).from_step);
}

void flip(const Call& call, IndexMap& map) {
  for (const std::int64_t dim : *call.options<FlipOptions>().dims) {
    Axis& axis = axis_of(map, dim);
    if (axis.extent == 1) continue;
    map.shift_source((axis.extent - 1) * axis.from_step);
    axis.from_step = -axis.from_step;
  }
}

void roll(const Call& call, IndexMap& map) {
  const auto& [shift, dim] = call.options<RollOptions>();
  Axis& axis = axis_of(map, *dim);
  axis.before = backward_shift(*shift, axis.extent);
  map.border = PadMode::circular;
}

template <bool kUpper>
void triangle(const Call& call, IndexMap& map) {
  const std::int64_t rows = axis_of(map, -2).extent;
  const std::int64_t columns = axis_of(map, -1).extent;
  const std::int64_t diagonal =
      std::clamp(call.options<TriangleOptions>().diagonal, -rows, columns);
  map.band = kUpper ? IndexMap::Band{diagonal, columns} : IndexMap::Band{-rows, diagonal + 1};
  axis_of(map, -2).numbers_rows = true;
}

void pad(const Call& call, IndexMap& map) {
  const auto& options = call.options<PadOptions>();
  map.border = *options.mode;
  map.fill = repeated_bits(map.to_type, options.value);
  for (int i = 0; i < map.rank && map.from != nullptr; ++i) {
    Axis& axis = map.axes()[i];
    axis.length = call.input(0).shape()[i];
    axis.before = options.pads[i].before;
    if (map.border == PadMode::circular) axis.before = backward_shift(axis.before, axis.length);
  }
}

/// Takes the source's coordinate on `dim` from idx.
Axis& look_up_source(const Call& call, IndexMap& map) {
  const auto dim = static_cast<int>(*call.options<IndexOptions>().dim);
  Axis& axis = axis_of(map, dim);
  map.lookup = {&call.input(1), call.input(0).shape()[dim] - 1, std::exchange(axis.from_step, 0)};
  return axis;
}

void index_select(const Call& call, IndexMap& map) {
  look_up_source(call, map).index_step = call.input(1).strides()[0];
}

void gather(const Call& call, IndexMap& map) {
  look_up_source(call, map);
  for (int i = 0; i < map.rank; ++i) map.axes()[i].index_step = call.input(1).strides()[i];
}

template <void (*kAdjust)(const Call&, IndexMap&)>
IndexMap over_output(const Call& call) {
  IndexMap map(call.output(), call.input(0), call.output().shape());
  kAdjust(call, map);
  map.simplify();
  return map;
}

/// Gathering down the columns of a large matrix reads all over it. Taken in slabs of columns, what
/// it reads stays in cache.
IndexMap plan_gather(const Call& call) {
  constexpr std::int64_t kSlab = 256;
  IndexMap map = over_output<gather>(call);
  Axis& columns = map.axes().back();
  if (map.rank == 1 || map.lookup.last < kSlab || columns.from_step != 1 ||
      columns.extent <= kSlab || columns.extent % kSlab != 0)
    return map;
  const std::int64_t count = columns.extent / kSlab;
  columns.extent = columns.length = kSlab;
  map.all_axes[map.rank++] = {.extent = count,
                              .to_step = kSlab * columns.to_step,
                              .from_step = kSlab,
                              .index_step = kSlab * columns.index_step,
                              .length = count};
  std::ranges::rotate(map.axes(), map.axes().end() - 1);
  return map;
}

IndexMap plan_fill(const Call& call) {
  IndexMap map(call.output(), left_out(), call.output().shape());
  map.fill = repeated_bits(map.to_type, *call.options<FillOptions>().value);
  map.simplify();
  return map;
}

IndexMap plan_plain_embedding(const Call& call) {
  return plan_embedding(call, call.input(0).strides()[0], call.input(0).strides()[1]);
}

// Each of these adjusts a map over src, into dst.

/// The entry of `start` for the axis `skipped` does not count.
void begin_at(IndexMap& map, const Dims& start, const Axis* skipped = nullptr) {
  for (int i = 0; i < start.size(); ++i) {
    if (&map.axes()[i] != skipped) map.shift_target(start[i] * map.axes()[i].to_step);
  }
}

void cache_write(const Call& call, IndexMap& map) {
  begin_at(map, call.options<CacheWriteOptions>().start);
}

void cache_write_at(const Call& call, IndexMap& map) {
  const auto& options = call.options<CacheWriteAtOptions>();
  const Axis& axis = axis_of(map, *options.dim);
  begin_at(map, options.start, &axis);
  const std::int64_t room = call.output().shape()[static_cast<int>(*options.dim)];
  map.lookup = {&call.input(2), room - axis.extent, axis.to_step, true};
}

void cache_write_ring(const Call& call, IndexMap& map) {
  const auto& options = call.options<CacheWriteRingOptions>();
  Axis& axis = axis_of(map, *options.dim);
  begin_at(map, options.start, &axis);
  axis.numbers_rows = true;
  map.lookup = {.indices = &call.input(2),
                .last = std::numeric_limits<std::int64_t>::max(),
                .step = std::exchange(axis.to_step, 0),
                .moves_target = true,
                .period = *options.modulus};
}

void paged_cache_write(const Call& call, IndexMap& map) {
  const Tensor& dst = call.output();
  Axis& tokens = axis_of(map, 0);
  tokens.index_step = call.input(2).strides()[0];
  map.lookup = {&call.input(2), dst.shape()[0] * dst.shape()[1] - 1,
                std::exchange(tokens.to_step, 0), true};
  if (dst.is_dense() && dst.shape()[1] > 1) return;
  map.lookup.period = dst.shape()[1];
  map.lookup.period_step = dst.strides()[0];
}

template <void (*kAdjust)(const Call&, IndexMap&)>
IndexMap over_block(const Call& call) {
  IndexMap map(call.output(), call.input(1), call.input(1).shape());
  kAdjust(call, map);
  map.simplify();
  return map;
}

}  // namespace

IndexMap::IndexMap(const Tensor& out, const Tensor& x, const Dims& shape)
    : target(&out),
      source(&x),
      to(static_cast<std::byte*>(out.data())),
      from(x.numel() > 0 ? static_cast<const std::byte*>(x.data()) : nullptr),
      to_type(out.dtype()),
      from_type(x.defined() ? x.dtype() : to_type),
      rank(shape.size()) {
  for (int axis = -rank; axis < 0; ++axis) {
    all_axes[rank + axis] = {.extent = shape[axis],
                             .to_step = out.strides()[axis],
                             .from_step = from && axis >= -x.rank() ? x.strides()[axis] : 0,
                             .length = shape[axis]};
  }
}

IndexMap IndexMap::copying(const Tensor& out, const Tensor& x) {
  IndexMap map(out, x, out.shape());
  map.simplify();
  return map;
}

void IndexMap::simplify() {
  // A band needs its columns to stay as they are.
  const Axis columns = band ? all_axes[--rank] : kOneStep;
  const auto spacing = [&](const Axis& axis) {
    return std::abs(axis.to_step != 0 ? axis.to_step : lookup.step);
  };
  int kept = 0;
  for (const Axis axis : axes()) {
    if (axis.extent == 1) continue;
    int at = kept++;
    for (; at > 0 && spacing(all_axes[at - 1]) < spacing(axis); --at)
      all_axes[at] = all_axes[at - 1];
    all_axes[at] = axis;
  }
  rank = 0;
  for (const Axis axis : std::span(all_axes).first(kept)) {
    if (rank == 0 || !merge(all_axes[rank - 1], axis, border)) all_axes[rank++] = axis;
  }
  // A step of 0 is one that the lookup makes, and it makes none within a row.
  if (band || rank == 0 || inner().to_step == 0) all_axes[rank++] = columns;
}

bool IndexMap::arrange_for_tiles(std::int64_t least) {
  if (inner().to_step != 1 || std::abs(inner().from_step) <= 1 || inner().extent < least ||
      !is_plain()) {
    return false;
  }
  const std::span<Axis> outer = axes().first(rank - 1);
  const auto dense = std::ranges::find_if(
      outer, [&](const Axis& axis) { return axis.from_step == 1 && axis.extent >= least; });
  if (dense == outer.end()) return false;
  std::rotate(dense, dense + 1, outer.end());
  return true;
}

std::int64_t IndexMap::rows() const {
  std::int64_t count = 1;
  for (const Axis& axis : axes().first(rank - 1)) count *= axis.extent;
  return count;
}

bool IndexMap::is_plain() const {
  return from != nullptr && to_type == from_type && !band && lookup.indices == nullptr &&
         std::ranges::none_of(axes(), &Axis::is_padded);
}

std::span<const MappedOperator> mapped_operators() {
  static constexpr auto kOperators = std::to_array<MappedOperator>({
      {"copy", over_output<copy>},
      {"contiguous", over_output<contiguous>, experimental::Layouts::dense},
      {"fill", plan_fill},
      {"transpose", over_output<transpose>},
      {"flip", over_output<flip>},
      {"roll", over_output<roll>},
      {"triu", over_output<triangle<true>>},
      {"tril", over_output<triangle<false>>},
      {"pad", over_output<pad>},
      {"index_select", over_output<index_select>},
      {"gather", plan_gather},
      {"embedding", plan_plain_embedding, experimental::Layouts::strided,
       [](const experimental::Signature& dtypes) { return !decodes_table(dtypes); }},
      {"cache_write", over_block<cache_write>},
      {"cache_write_at", over_block<cache_write_at>},
      {"cache_write_ring", over_block<cache_write_ring>},
      {"paged_cache_write", over_block<paged_cache_write>},
  });
  return kOperators;
}

IndexMap plan_embedding(const Call& call, std::int64_t row_step, std::int64_t column_step) {
  const Tensor& ids = call.input(1);
  IndexMap map(call.output(), call.input(0), call.output().shape());
  map.lookup = {&ids, call.input(0).shape()[0] - 1, row_step};
  for (int i = 0; i < ids.rank(); ++i) {
    map.axes()[i].from_step = 0;
    map.axes()[i].index_step = ids.strides()[i];
  }
  map.axes().back().from_step = column_step;
  map.simplify();
  return map;
}

IndexMap plan_piece(const Call& call, const Tensor& piece, std::int64_t start) {
  IndexMap map(call.output(), piece, piece.shape());
  map.shift_target(start * axis_of(map, *call.options<ConcatOptions>().dim).to_step);
  map.simplify();
  return map;
}

}  // namespace stoker::ops
