#include "backends/gpu/moves.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <utility>

#include "backends/gpu/operands.hpp"
#include "core/dtypes.hpp"
#include "core/layout.hpp"
#include "stoker/experimental/operator.hpp"

namespace stoker::gpu {
namespace {

using experimental::Call;
using ops::IndexMap;
using ops::ScatterLines;

int run_of(DType dtype) { return static_cast<int>(16 / size_of(dtype)); }

/// Whether both ends are aligned to runs, and move by whole runs on the first `axes` axes.
bool steps_by_runs(const IndexMap& map, int axes, int run) {
  std::int64_t steps = map.lookup.step | map.lookup.period_step;
  for (const IndexMap::Axis& axis : map.axes().first(axes)) steps |= axis.to_step | axis.from_step;
  return steps % run == 0 && aligned(map.to, run * size_of(map.to_type)) && aligned(map.from, 16);
}

/// Makes the map count in runs, if it can.
bool widen(IndexMap& map, int run) {
  IndexMap::Axis& row = map.axes().back();
  const bool mirrors =
      row.is_padded() && (map.border == PadMode::replicate || map.border == PadMode::reflect);
  if (row.to_step != 1 || (map.from && row.from_step != 1) || map.band || mirrors ||
      (row.extent | row.before | row.length) % run != 0 || !steps_by_runs(map, map.rank - 1, run)) {
    return false;
  }
  for (std::int64_t* count :
       {&row.extent, &row.before, &row.length, &map.lookup.step, &map.lookup.period_step}) {
    *count /= run;
  }
  for (IndexMap::Axis& axis : map.axes().first(map.rank - 1)) {
    axis.to_step /= run;
    axis.from_step /= run;
  }
  return true;
}

void plan_transpose(MovePlan& plan) {
  const IndexMap& map = plan.map;
  const IndexMap::Axis& columns = map.inner();
  const IndexMap::Axis& rows = map.axes()[map.rank - 2];
  const int run = run_of(map.to_type);
  const bool whole = (columns.extent | columns.from_step | rows.extent | rows.to_step) % run == 0 &&
                     steps_by_runs(map, map.rank - 2, run);
  plan.method = whole ? MovePlan::Method::squares : MovePlan::Method::tiles;
  plan.run = whole ? run : 1;
  const int side = whole ? MovePlan::kSquares * run : MovePlan::kTile;
  plan.threads =
      map.rows() / rows.extent * ceil_div(rows.extent, side) * ceil_div(columns.extent, side) * 256;
}

}  // namespace

Fault index_fault(const Call& call) {
  static constexpr auto kFaults = std::to_array<std::pair<std::string_view, Fault>>(
      {{"cache_write_at", Fault::cache_write_at},
       {"cache_write_ring", Fault::cache_write_ring},
       {"paged_cache_write", Fault::paged_cache_write},
       {"embedding", Fault::embedding},
       {"index_select", Fault::index_select},
       {"gather", Fault::gather},
       {"index_add", Fault::index_add},
       {"scatter_add", Fault::scatter_add},
       {"embedding_backward", Fault::embedding_backward}});
  for (const auto& [name, fault] : kFaults) {
    if (name == call.op->name) return fault;
  }
  return Fault::none;
}

DType bits_type(DType dtype) {
  constexpr std::array kBySize{DType::u8, DType::i16, DType::u32, DType::i64};
  return kBySize.at(std::countr_zero(size_of(dtype)));
}

MovePlan::MovePlan(const IndexMap& planned) : map(planned) {
  if (map.arrange_for_tiles(16)) {
    plan_transpose(*this);
    return;
  }
  const IndexMap::Axis& row = map.inner();
  const int wide = run_of(map.from_type);
  std::int64_t parts = row.extent;
  if (row.index_step != 0) {
    method = Method::gathers;
    items = 8;
  } else if (widen(map, wide)) {
    run = wide;
    parts = row.extent;
    items = map.rank == 1 && map.is_plain() ? 2 : 4;
  } else if (map.to_type == map.from_type && row.to_step == 1 && std::abs(row.from_step) <= 1 &&
             row.extent >= 2 * wide) {
    method = Method::chunks;
    run = wide;
    parts = chunks_in_row(row.extent, run, target_rows_aligned(map));
    items = kChunks;
  } else {
    items = 4;
  }
  row_threads = ceil_div(parts, items);
  threads = map.rows() * row_threads;
}

std::int64_t chunks_in_row(std::int64_t width, std::int64_t run, bool starts_aligned) {
  return ceil_div(starts_aligned ? width : width + run - 1, run);
}

bool target_rows_aligned(const IndexMap& map) {
  std::int64_t steps = map.lookup.moves_target ? map.lookup.step | map.lookup.period_step : 0;
  for (const IndexMap::Axis& axis : map.axes().first(map.rank - 1)) steps |= axis.to_step;
  return steps % run_of(map.to_type) == 0 && aligned(map.to, 16);
}

std::int64_t Formation::threads(std::int64_t lines) const {
  return round_up(lines, abreast) * lanes;
}

FixedPointPlan::FixedPointPlan(const Call& call, const ScatterLines& lines,
                               std::int64_t shared_capacity, int most_threads) {
  if (const DType dtype = call.output().dtype(); is_float(dtype)) {
    const auto [exponent, significand] = dtype == DType::f64 ? std::pair(11, 53) : std::pair(8, 24);
    const auto carries = static_cast<int>(std::bit_width<std::uint64_t>(lines.addends));
    bits = std::max(63 - exponent - carries, 1);
    words = static_cast<int>(ceil_div(significand + 2, bits));
  }
  const std::int64_t count = lines.lines.count();
  const std::int64_t line_bytes = lines.slots * words * 8;
  const std::int64_t wanted_lanes = ceil_div(std::max(lines.slots, lines.addends), 4);
  constexpr std::int64_t kUsualShared = 32 << 10;
  // A workgroup with more memory than that has its multiprocessor almost to itself.
  if (line_bytes > kUsualShared) workgroup = most_threads;

  // Eight lines abreast use whole sectors of memory.
  const auto fitting = std::max<std::int64_t>(kUsualShared / line_bytes, 1);
  const auto wanted = std::max<std::int64_t>(workgroup / wanted_lanes, lines.abreast ? 8 : 1);
  const auto together =
      static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::min(fitting, wanted)));
  formation = {lines.abreast ? together : 1, workgroup / together};
  bytes = together * line_bytes;
  const bool fills_gpu = lines.addends <= 16 * formation.lanes || count >= 64 * together;
  if (bytes <= shared_capacity && fills_gpu) return;

  in_shared = false;
  workgroup = 256;
  formation = {lines.abreast ? std::min<std::int64_t>(count, 32) : 1, wanted_lanes};
  bytes = round_up(count, formation.abreast) * line_bytes;
}

experimental::Decline SortedPlan::supports(const Call& call) {
  const Dims& shape = call.output().shape();
  const int axis = ScatterLines(call).axis;
  if (std::max(shape[axis], call.input(1).numel()) >= std::int64_t{1} << 31) {
    return "it counts slices in 31 bits";
  }
  std::int64_t width = 1;
  for (int inner = axis + 1; inner < shape.size(); ++inner) width *= shape[inner];
  return width >= 16 ? nullptr : "the slices come in runs of fewer than 16 elements";
}

bool SortedPlan::takes(const experimental::Signature& dtypes) {
  return accumulator_of(dtypes[0]) == DType::f32;
}

SortedPlan::SortedPlan(const Call& call, const ScatterLines& lines) {
  const int wide = run_of(call.output().dtype());
  const auto whole = [wide](std::int64_t elements) { return elements % wide == 0; };
  const auto in_runs = [&](ScatterLines::Operand operand, const Tensor& tensor) {
    const Dims& strides = lines.lines.strides(operand);
    return strides[-1] == 1 && whole(lines.step(operand)) && aligned(tensor.data(), 16) &&
           std::all_of(strides.begin(), strides.end() - 1, whole);
  };
  const std::int64_t width = lines.lines.extents()[-1];
  if (whole(width) && in_runs(ScatterLines::out, call.output()) &&
      in_runs(ScatterLines::base, call.input(0)) && in_runs(ScatterLines::src, call.input(2))) {
    run = wide;
  }
  formation = {width / run, lines.slots};
  sorts = lines.addends > 256 || call.output().numel() > 1 << 17;
  keys_bytes = lines.addends * 8;
  if (sorts) workspace_bytes = 2 * keys_bytes + (lines.slots + 1) * 4;
}

NonzeroPlan::NonzeroPlan(std::int64_t count, int subgroup_size) {
  const int subgroups = kWorkgroup / subgroup_size;
  workgroups = std::clamp<std::int64_t>(ceil_div(count, 16 * kWorkgroup), 1, 4096);
  span = round_up(ceil_div(count, workgroups * subgroups), 8 * subgroup_size);
  counts = workgroups * (1 + subgroups);
}

}  // namespace stoker::gpu
