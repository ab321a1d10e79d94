#include "backends/gpu/teams.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/operands.hpp"
#include "core/fail.hpp"

namespace stoker::gpu {
namespace {

using experimental::Call;
using experimental::Decline;
using experimental::Kernel;
using Index = std::int64_t;

/// The runs that a thread holds. Four keep enough loads in flight to reach the copy bandwidth.
constexpr Index kHeld = 4;
/// Rows up to this long take a block less time than splitting them would save.
constexpr Index kLongestWholeRow = 65536;
/// About one for each multiprocessor of a large GPU.
constexpr Index kEnoughTiles = 128;

int power_of_two_for(Index count, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(count, 1, most))));
}

/// Whether each operand comes in aligned runs along the innermost axis of `inner`.
bool in_aligned_runs(const Axes& inner, const Axes& outer, Index run,
                     std::initializer_list<const Tensor*> operands) {
  bool fits = run > 0 && inner[0].extent % run == 0;
  for (int i = 0; i < std::ssize(operands) && fits; ++i) {
    const Tensor& operand = *operands.begin()[i];
    if (!operand.defined()) continue;
    fits = inner[0].strides[i] == 1 &&
           aligned(operand.data(), std::min<std::size_t>(run * size_of(operand.dtype()), 16));
    for (int axis = 1; axis < inner.rank(); ++axis) fits &= inner[axis].strides[i] % run == 0;
    for (int axis = 0; axis < outer.rank() && outer.count() > 1; ++axis) {
      fits &= outer[axis].strides[i] % run == 0;
    }
  }
  return fits;
}

/// Returns whether the lines should be split.
bool team_up_along(Tiling& tiling, const Sweep& sweep, Work work, const TeamShape& shape) {
  const Index length = sweep.along.count();
  const Index lines = sweep.lines.count();
  const Index runs = ceil_div(length, shape.run);
  const bool free = sweep.order == Order::free;
  const bool split =
      free && length > kLongestWholeRow && lines < (work == Work::reduce ? 2 : 1) * kEnoughTiles;
  // A large team spares a second reading, or makes up for a lack of lines.
  const bool large =
      work >= Work::norm || (free && lines < kEnoughTiles) || length > kLongestWholeRow;
  int most = large && !split ? std::min(shape.most_threads, work == Work::scan ? 512 : 1024) : 256;
  // Combining a team's results takes as long as a batch or two.
  if (free && work == Work::reduce && lines >= 16 * kEnoughTiles)
    most = lines >= 64 * kEnoughTiles ? 32 : 64;
  // To write a whole sector of 32 bytes at once takes two threads.
  const int fewest = work != Work::reduce && runs > 2 ? 2 : 1;
  tiling.members = std::max(power_of_two_for(ceil_div(runs, kHeld), most), fewest);
  tiling.threads = std::max(tiling.members, runs <= 2 ? 256 : shape.least_threads);
  return split;
}

/// `across` threads would take all the lines, and each takes `depth` elements of a batch.
bool team_up_across(Tiling& tiling, Index length, Index across, Index depth, Work work,
                    const TeamShape& shape) {
  const bool scans = work == Work::scan;
  tiling.threads = scans && length > 64 * depth ? std::min(512, shape.most_threads) : 256;
  const int wanted = power_of_two_for(ceil_div(length, depth), tiling.threads);
  // Tiles start a warp wide, and narrow while there are too few. A scan would rather narrow than
  // split, which makes it read twice; so would a line that then fits one batch.
  int width = std::max(tiling.threads / wanted, power_of_two_for(across, 32));
  const bool nearly_held = work >= Work::norm && tiling.threads / wanted >= 8;
  const int scale = tiling.access == Access::columns ? 1 : 4;
  const int narrowest = scale * (scans || length <= 256 * depth ? 4 : 8);
  while (width > narrowest && tiling.threads / width < wanted &&
         (nearly_held || ceil_div(across, width) < kEnoughTiles)) {
    width /= 2;
  }
  tiling.members = tiling.threads / width;
  const Index enough = scans ? kEnoughTiles / 2 : 2 * kEnoughTiles;
  return length > 4 * tiling.members * depth && ceil_div(across, width) < enough;
}

/// Changes to splits that meet, if the lines are short enough for that.
bool arrange_meeting(Tiling& tiling, const Sweep& sweep, Index teams, Index depth,
                     const TeamShape& shape) {
  constexpr int kThreads = 256;
  constexpr Index kBatches = 4;
  constexpr Index kCounters = 1024;
  const Index length = sweep.along.count();
  // Columns are at least 64 bytes wide.
  for (int width = sweep.across ? power_of_two_for(teams, 32) : 1; width > 0;
       width = width > 4 ? width / 2 : 0) {
    const Index batch = kThreads / width * depth;
    const Index batches = ceil_div(length, batch);
    const Index tiles = ceil_div(teams, width);
    if (batches > kBatches * shape.most_meeting || tiles > kCounters) continue;
    const Index own = std::clamp(tiles * batches / (2 * kEnoughTiles),
                                 ceil_div(batches, shape.most_meeting), kBatches);
    if (own >= batches) return false;
    tiling.threads = kThreads;
    tiling.members = kThreads / width;
    tiling.tiles = tiles;
    tiling.span = own * batch;
    tiling.splits = ceil_div(batches, own);
    return tiling.meets = true;
  }
  return false;
}

}  // namespace

Tiling::Tiling(const Sweep& sweep, Work work, const TeamShape& shape,
               std::initializer_list<const Tensor*> operands, bool in_runs) {
  const Index length = sweep.along.count();
  const Index run = sweep.across ? shape.column_run : shape.run;
  if (in_runs && shape.column_run > 0 &&
      in_aligned_runs(sweep.across ? sweep.lines : sweep.along,
                      sweep.across ? sweep.along : sweep.lines, run, operands)) {
    access = sweep.across ? Access::columns : Access::rows;
  }
  const Index together = access == Access::columns ? run : 1;
  const Index teams = sweep.lines.count() / together;
  const Index depth = kHeld * shape.run / together;
  const bool split = sweep.across ? team_up_across(*this, length, teams, depth, work, shape)
                                  : team_up_along(*this, sweep, work, shape);
  tiles = ceil_div(teams, threads / members);
  if (tiles > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::unsupported, "{} lines are more than a GPU's grid holds", sweep.lines.count());
  }
  span = length;
  if (length <= members * depth) {
    only_runs = access == Access::columns
                    ? kHeld
                    : power_of_two_for(ceil_div(length, members * shape.run), kHeld);
  }
  // A second reading is cheap while the lines that are under way fit in L2.
  const bool rereads = split || (only_runs == 0 && length * sweep.lines.count() > Index{1} << 23);
  if (rereads && work == Work::softmax && sweep.order == Order::free &&
      access != Access::scattered && arrange_meeting(*this, sweep, teams, depth, shape)) {
    return;
  }
  if (!split) return;
  // Columns have more to merge for each split, and so take fewer.
  const Index blocks = (sweep.across ? 4 : 8) * kEnoughTiles;
  span = round_up(ceil_div(length, blocks / tiles), members * depth);
  splits = ceil_div(length, span);
}

namespace {

Decline positions_fit(const Call& call) {
  const Index length =
      call.input(0).shape()[static_cast<int>(*call.options<ArgReduceOptions>().dim)];
  return length < Index{1} << 32 ? nullptr : "the axis has 2^32 or more elements";
}

struct Plan {
  Sweep sweep;
  Tiling tiling;
};

/// Gives a row the functions that follow `plan(call)` and then `run(call, sweep, tiling)`.
template <class MakePlan, class Run>
void set_functions(Kernel& row, Order order, MakePlan plan, Run run) {
  row.run = [=](const Call& call) {
    const auto [sweep, tiling] = plan(call);
    run(call, sweep, tiling);
  };
  if (order == Order::fixed) return;
  row.workspace = [=](const Call& call) { return plan(call).tiling.workspace_bytes(); };
}

void add_reduction(experimental::Table& table, const SweepBackend& backend,
                   const ops::Reduction& reduction) {
  Kernel common{.op = reduction.name, .backend = backend.backend};
  common.supports = ops::adds(reduction.fold)          ? backend.supports
                    : ops::gives_index(reduction.fold) ? positions_fit
                                                       : nullptr;
  add_rows_by_order(table, common, ops::adds(reduction.fold), [&](Kernel& row, Order order) {
    const auto plan = [=, &reduction](const Call& call) -> Plan {
      const Sweep sweep = Sweep::reducing(call, reduction, order);
      const Tensor& x = call.input(0);
      return {sweep, {sweep, Work::reduce, backend.shape(call), {&x}}};
    };
    set_functions(row, order, plan,
                  [=](const auto&... arguments) { backend.reduce(arguments..., reduction.fold); });
  });
}

template <class Dim, class Run>
void add_mapping(experimental::Table& table, const SweepBackend& backend, const char* op, Work work,
                 Dim dim, Run run) {
  const Kernel common{.op = op, .backend = backend.backend, .supports = backend.supports};
  add_rows_by_order(table, common, true, [&](Kernel& row, Order order) {
    const auto plan = [=](const Call& call) -> Plan {
      const Sweep sweep = Sweep::mapping(call, dim(call), order);
      const Tensor& x = call.input(0);
      return {sweep, {sweep, work, backend.shape(call), {&x, &call.output()}}};
    };
    set_functions(row, order, plan, run);
  });
}

void add_norm(experimental::Table& table, const SweepBackend& backend, const char* op,
              ops::NormCall (*operands)(const Call&)) {
  const Kernel common{.op = op, .backend = backend.backend, .supports = backend.supports};
  add_rows_by_order(table, common, true, [&](Kernel& row, Order order) {
    const auto plan = [=](const Call& call) -> Plan {
      const ops::NormCall norm = operands(call);
      Sweep sweep = Sweep::normalising(call, norm);
      sweep.order = order;
      const bool vectors_in_runs = std::ranges::all_of(
          std::array{&norm.weight, &norm.bias},
          [](const Tensor* vector) { return !vector->defined() || rows_aligned(*vector, 16); });
      const Tensor& sum = norm.residual.defined() ? call.output(1) : norm.residual;
      return {sweep,
              {sweep,
               Work::norm,
               backend.shape(call),
               {&norm.x, &call.output(), &norm.residual, &sum},
               vectors_in_runs}};
    };
    set_functions(row, order, plan,
                  [=](const Call& call, const Sweep& sweep, const Tiling& tiling) {
                    backend.norm(call, sweep, tiling, operands(call));
                  });
    if (order == Order::fixed) return;
    row.supports = [=](const Call& call) -> Decline {
      if (call.input(0).shape()[-1] <= kLongestWholeRow) return "the rows are too short to split";
      return backend.supports ? backend.supports(call) : nullptr;
    };
  });
}

}  // namespace

void add_sweep_rows(experimental::Table& table, const SweepBackend& backend) {
  for (const ops::Reduction& reduction : ops::kReductions) add_reduction(table, backend, reduction);
  add_mapping(
      table, backend, "cumsum", Work::scan,
      [](const Call& call) { return *call.options<CumsumOptions>().dim; }, backend.cumsum);
  for (const bool logarithm : {false, true}) {
    add_mapping(
        table, backend, logarithm ? "log_softmax" : "softmax", Work::softmax,
        [](const Call& call) { return call.options<SoftmaxOptions>().dim; },
        [=](const auto&... arguments) { backend.softmax(arguments..., logarithm); });
  }
  add_norm(table, backend, "rms_norm", ops::NormCall::rms);
  add_norm(table, backend, "add_rms_norm", ops::NormCall::add_rms);
  add_norm(table, backend, "layer_norm", ops::NormCall::layer);
}

}  // namespace stoker::gpu
