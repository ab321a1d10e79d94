// Rows that move, scatter and list elements.
#include "backends/cuda/movement.hpp"

#include "backends/cuda/families.hpp"
#include "backends/cuda/kernels/move_arguments.cuh"
#include "backends/embedding_backward.hpp"
#include "backends/gpu/moves.hpp"

namespace stoker::cuda {
namespace {

using experimental::Kernel;
using gpu::MovePlan;
using ops::IndexMap;
using ops::ScatterLines;

static_assert(static_cast<int>(Border::circular) == static_cast<int>(PadMode::circular) &&
              static_cast<int>(Border::reflect) == static_cast<int>(PadMode::reflect));

/// Rows of at least this many chunks are shared out by the warp, and not by the thread.
constexpr Index kFewestChunksOfAWarp = 64;
constexpr Index kMostChunksOfAWarp = 576;

/// Strides are applied by the kernels.
Scalars indices_of(const Tensor& tensor) {
  return {tensor.data(), 1, static_cast<Type>(tensor.dtype())};
}

MoveArguments arguments_of(const Call& call, const MovePlan& plan) {
  const IndexMap& map = plan.map;
  MoveArguments args{.to = map.to,
                     .from = map.from,
                     .threads = plan.threads,
                     .row_threads = plan.row_threads,
                     .rank = map.rank,
                     .border = static_cast<Border>(map.border),
                     .banded = map.band.has_value(),
                     .moves_target = map.lookup.moves_target,
                     .fill = map.fill,
                     .band_first = map.band ? map.band->first : 0,
                     .band_end = map.band ? map.band->end : 0,
                     .last_index = map.lookup.last,
                     .lookup_step = map.lookup.step,
                     .period = map.lookup.period,
                     .period_step = map.lookup.period_step};
  if (map.lookup.indices) {
    args.indices = indices_of(*map.lookup.indices);
    args.fault = device_of(call).fault();
    args.fault_code = gpu::index_fault(call);
  }
  for (int i = 0; i < map.rank; ++i) {
    const IndexMap::Axis& axis = map.axes()[map.rank - 1 - i];
    args.axes[i] = {axis.extent,     axis.to_step, axis.from_step,
                    axis.index_step, axis.before,  axis.length};
    args.padded = args.padded || (i > 0 && axis.is_padded());
    if (axis.numbers_rows) args.numbering_axis = i;
  }
  return args;
}

Program program_of(const MovePlan& plan) {
  const IndexMap& map = plan.map;
  const DType bits = gpu::bits_type(map.to_type);
  switch (plan.method) {
    case MovePlan::Method::gathers:
      return program("move.cu", "move_gathers", bits, map.lookup.indices->dtype(), plan.items);
    case MovePlan::Method::chunks: return program("move.cu", "move_chunks", bits, plan.items);
    case MovePlan::Method::squares:
      return program("transpose.cu", "move_squares", bits, MovePlan::kSquares);
    case MovePlan::Method::tiles:
      return program("transpose.cu", "move_tiles", bits, MovePlan::kTile);
    case MovePlan::Method::units: break;
  }
  if (map.to_type != map.from_type) {
    return program("move.cu", "move_units", map.to_type, map.from_type, plan.run, plan.items);
  }
  const DType unit = plan.run > 1 ? DType::u32 : bits;
  return program("move.cu", "move_units", unit, unit, plan.run > 1 ? 4 : 1, plan.items);
}

/// Pieces that are matrices with dense rows share launches.
void concat(const Call& call) {
  constexpr int kThreads = 256;
  constexpr int kItems = MovePlan::kChunks;
  const DType dtype = call.output().dtype();
  PiecesArguments args{};
  Index blocks = 0;
  const auto flush = [&] {
    if (args.count == 0) return;
    launch(call, program("move.cu", "move_pieces", gpu::bits_type(dtype), kItems),
           {blocks, kThreads}, args);
    args.count = 0;
    blocks = 0;
  };
  ops::for_each_piece(call, [&](const IndexMap& map) {
    const IndexMap::Axis& row = map.inner();
    if (map.rank > 2 || row.to_step != 1 || row.from_step != 1) {
      launch_move(call, map);
      return;
    }
    const auto run = static_cast<Index>(16 / size_of(dtype));
    const Index row_threads =
        ceil_div(gpu::chunks_in_row(row.extent, run, gpu::target_rows_aligned(map)), kItems);
    const Index threads = map.rows() * row_threads;
    args.pieces[args.count++] = {.to = map.to,
                                 .from = map.from,
                                 .to_step = map.axes()[0].to_step,
                                 .from_step = map.axes()[0].from_step,
                                 .width = row.extent,
                                 .row_threads = row_threads,
                                 .first_block = blocks,
                                 .threads = threads};
    blocks += ceil_div(threads, kThreads);
    if (args.count == PiecesArguments::kMost) flush();
  });
  flush();
}

/// Copies what the lines leave out, and says whether there is anything to add.
bool begin_scatter(const Call& call, const ScatterLines& lines) {
  if (lines.leaves_gaps) launch_move(call, IndexMap::copying(call.output(), call.input(0)));
  return lines.addends > 0 && lines.lines.count() > 0;
}

ScatterArguments arguments_of(const Call& call, const ScatterLines& lines,
                              const gpu::Formation& formation, Index run = 1) {
  return {.out = call.output().data(),
          .base = call.input(0).data(),
          .indices = indices_of(call.input(1)),
          .src = call.input(2).data(),
          .steps = {lines.step(ScatterLines::out), lines.step(ScatterLines::base),
                    lines.step(ScatterLines::idx), lines.step(ScatterLines::src)},
          .slots = lines.slots,
          .addends = lines.addends,
          .abreast = formation.abreast,
          .lanes = formation.lanes,
          .fault = device_of(call).fault(),
          .fault_code = gpu::index_fault(call),
          .skips = lines.skipped.has_value(),
          .skipped = lines.skipped.value_or(0),
          .lines = walk_of<4>(lines.lines, run)};
}

gpu::FixedPointPlan plan_fixed_point(const Call& call, const ScatterLines& lines) {
  const bool hopper = device_of(call).gpu().architecture() == 90;
  return {call, lines, (hopper ? 227 : 64) << 10, 1024};
}

std::size_t fixed_point_workspace(const Call& call) {
  const gpu::FixedPointPlan plan = plan_fixed_point(call, ScatterLines(call));
  return plan.in_shared ? 0 : plan.bytes;
}

void scatter_fixed_point(const Call& call) {
  const ScatterLines lines(call);
  if (!begin_scatter(call, lines)) return;
  const gpu::FixedPointPlan plan = plan_fixed_point(call, lines);
  const DType dtype = call.output().dtype();
  ScatterArguments args = arguments_of(call, lines, plan.formation);
  args.bits = plan.bits;
  args.words = plan.words;
  args.sums = reinterpret_cast<unsigned*>(call.workspace);
  const Program kernel =
      program("scatter.cu", "scatter_fixed_point", is_float(dtype) ? dtype : gpu::bits_type(dtype),
              call.input(1).dtype(), plan.in_shared);
  Grid grid{ceil_div(plan.formation.threads(lines.lines.count()), plan.workgroup), plan.workgroup};
  if (plan.in_shared) {
    grid.shared_bytes = plan.bytes;
    launch(call, kernel, grid, args);
    return;
  }
  using enum ScatterArguments::Phase;
  for (const auto phase : {clear, mark, add, finish}) {
    args.phase = phase;
    if (phase != mark || is_float(dtype)) launch(call, kernel, grid, args);
  }
}

std::size_t sorted_workspace(const Call& call) {
  return gpu::SortedPlan(call, ScatterLines(call)).workspace_bytes;
}

void scatter_sorted(const Call& call) {
  constexpr int kWays = gpu::SortedPlan::kWays;
  const ScatterLines lines(call);
  if (!begin_scatter(call, lines)) return;
  const gpu::SortedPlan plan(call, lines);
  ScatterArguments args = arguments_of(call, lines, plan.formation, plan.run);
  if (plan.sorts) {
    args.run_length = 1;
    for (int pass = 0; pass == 0 || args.run_length < lines.addends; ++pass) {
      args.merged =
          reinterpret_cast<unsigned long long*>(call.workspace + pass % 2 * plan.keys_bytes);
      launch(call, program("scatter.cu", "merge_runs", kWays), {ceil_div(lines.addends, 128), 128},
             args);
      args.keys = args.merged;
      args.run_length *= kWays;
    }
    args.starts = reinterpret_cast<unsigned*>(call.workspace + 2 * plan.keys_bytes);
    launch(call, program("scatter.cu", "find_starts", 0), Grid::covering(lines.slots + 1), args);
  }
  launch(call,
         program("scatter.cu", "add_sorted", call.output().dtype(), plan.run,
                 plan.sorts ? "void" : spelling(call.input(1).dtype())),
         Grid::covering(plan.formation.threads(args.lines.count)), args);
}

gpu::NonzeroPlan plan_nonzero(const Call& call) { return {call.input(0).numel(), 32}; }

void nonzero(const Call& call) {
  const Tensor& x = call.input(0);
  const gpu::NonzeroPlan plan = plan_nonzero(call);
  NonzeroArguments args{.positions = static_cast<Index*>(call.output(0).data()),
                        .positions_step = call.output(0).strides()[0],
                        .count = static_cast<Index*>(call.output(1).data()),
                        .x = x.data(),
                        .mask = ops::nonzero_bits(x.dtype()),
                        .span = plan.span,
                        .counts = reinterpret_cast<Index*>(call.workspace),
                        .counting = true,
                        .listing = plan.workgroups == 1,
                        .elements = walk_of<1>(LoopNest(x.shape(), {x.strides()}))};
  const Program kernel = program("nonzero.cu", "nonzero", gpu::bits_type(x.dtype()),
                                 x.is_dense() && call.output(0).is_dense());
  const Grid grid{.blocks = plan.workgroups, .threads = gpu::NonzeroPlan::kWorkgroup};
  launch(call, kernel, grid, args);
  if (args.listing) return;
  std::swap(args.counting, args.listing);
  launch(call, kernel, grid, args);
}

Kernel row(const char* op, const char* name, std::function<void(const Call&)> run,
           std::size_t (*workspace)(const Call&) = nullptr, double bandwidth = 0.9) {
  return {.op = op,
          .backend = Backend::cuda,
          .name = name,
          .guarantee = kExacting,
          .layouts = Layouts::strided,
          .efficiency = {bandwidth, bandwidth},
          .workspace = workspace,
          .run = std::move(run)};
}

}  // namespace

void launch_move(const Call& call, const IndexMap& map) {
  const MovePlan plan(map);
  MoveArguments args = arguments_of(call, plan);
  const Index chunks = plan.row_threads * plan.items;
  if (plan.method != MovePlan::Method::chunks || chunks < kFewestChunksOfAWarp) {
    launch(call, program_of(plan), Grid::covering(plan.threads), args);
    return;
  }
  const Index warps = ceil_div(chunks, kMostChunksOfAWarp);
  args.span = round_up(ceil_div(plan.map.inner().extent, warps), 32);
  args.row_threads = 32 * warps;
  args.threads = plan.map.rows() * args.row_threads;
  launch(call, program("runs.cu", "move_runs", gpu::bits_type(map.to_type)),
         Grid::covering(args.threads), args);
}

void add_movement_rows(Table& table) {
  for (const ops::MappedOperator& op : ops::mapped_operators()) {
    Kernel mapped = row(op.name, "index_map",
                        [plan = op.plan](const Call& call) { launch_move(call, plan(call)); });
    mapped.layouts = op.layouts;
    add_rows(table, mapped, op.takes);
  }
  add_rows(table, row("concat", "index_map", concat));
  Kernel general = row("", "fixed_point", scatter_fixed_point, fixed_point_workspace, 0.4);
  for (const char* op : {"index_add", "scatter_add"}) {
    general.op = op;
    add_rows(table, general);
  }
  Kernel sorted = row("index_add", "sorted", scatter_sorted, sorted_workspace);
  sorted.supports = gpu::SortedPlan::supports;
  add_rows(table, sorted, gpu::SortedPlan::takes);
  add_rows(table, as_embedding_backward(sorted, launch_move), gpu::SortedPlan::takes);
  add_rows(table, as_embedding_backward(general, launch_move));
  add_rows(table, row("nonzero", "count_and_list", nonzero,
                      [](const Call& call) { return plan_nonzero(call).counts * sizeof(Index); }));
}

}  // namespace stoker::cuda
