// The driver of index maps.
#include "backends/cpu/movement.hpp"

#include "backends/cpu/families.hpp"
#include "backends/cpu/movement/rows.hpp"
#include "backends/cpu/movement/tiles.hpp"
#include "core/fail.hpp"

namespace stoker::cpu {
namespace {

using ops::IndexMap;
using Axis = IndexMap::Axis;

/// The host can read the position, and so cut a ring into the parts before and after its end.
void move_ring(const Call& call, IndexMap map) {
  const IndexMap::Lookup lookup = std::exchange(map.lookup, {});
  std::int64_t first = 0;
  with_indices(Line::along(*lookup.indices, 0), [&](const auto* indices) { first = *indices; });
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
  with_bits_of(map.to_type, [&]<class T>(T) {
    const Mover<T> mover(call, map);
    if (!TileMover<T>(mover).try_run()) RowMover<T>(mover).run();
  });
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
