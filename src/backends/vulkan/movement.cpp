// Rows that move, scatter and list elements.
#include "backends/vulkan/movement.hpp"

#include <array>

#include "backends/embedding_backward.hpp"
#include "backends/gpu/moves.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {
namespace {

using experimental::Kernel;
using gpu::bits_type;
using gpu::MovePlan;
using ops::IndexMap;
using ops::ScatterLines;

/// The least that the backend asks of a device.
constexpr int kSharedBytes = 32 << 10;

/// With the code as an argument, so that operators share their pipelines.
void add_fault(Shader& shader, const Call& call) {
  shader.index("fault", static_cast<Index>(gpu_of(call).fault->address));
  shader.integer("fault_code", static_cast<Index>(gpu::index_fault(call)));
}

void add_skipped(Shader& shader, const ScatterLines& lines) {
  shader.integer("skips", lines.skipped ? 1 : 0).index("skipped", lines.skipped.value_or(0));
}

/// Few ranks make few pipelines. The axes that are added have one step.
void add_axes(Shader& shader, IndexMap map) {
  const int rank = map.rank <= 2 ? 2 : map.rank <= 4 ? 4 : kMaxRank + 1;
  std::ranges::reverse(map.axes());
  std::fill(map.all_axes.begin() + map.rank, map.all_axes.end(),
            IndexMap::Axis{.extent = 1, .length = 1});
  if (map.from == nullptr) map.all_axes[0].length = 0;
  const auto add = [&](std::string_view name, Index IndexMap::Axis::* field) {
    std::array<Index, kMaxRank + 1> values{};
    std::ranges::transform(map.all_axes, values.begin(), field);
    shader.indices(name, std::span(values).first(rank));
  };
  shader.define("AXES", rank);
  add("extents", &IndexMap::Axis::extent);
  add("to_steps", &IndexMap::Axis::to_step);
  add("from_steps", &IndexMap::Axis::from_step);
  if (map.lookup.indices) {
    add("index_steps", &IndexMap::Axis::index_step);
  } else {
    add("befores", &IndexMap::Axis::before);
    add("lengths", &IndexMap::Axis::length);
  }
  const auto numbering = std::ranges::find_if(map.axes(), &IndexMap::Axis::numbers_rows);
  shader.integer("numbering_axis",
                 numbering == map.axes().end() ? 0 : numbering - map.axes().begin());
}

void add_lookup(Shader& shader, const Call& call, const MovePlan& plan) {
  const IndexMap::Lookup& lookup = plan.map.lookup;
  const DType dtype = lookup.indices->dtype();
  shader.integer("index_type", static_cast<Index>(dtype));
  // Only a kernel that reads an index for each element gains by knowing their dtype.
  shader.reads("INDICES", *lookup.indices,
               plan.method == MovePlan::Method::gathers ? dtype : DType::u8);
  shader.index("last_index", lookup.last).index("lookup_step", lookup.step);
  shader.index("period", lookup.period).index("period_step", lookup.period_step);
  add_fault(shader, call);
  shader.integer("moves_target", lookup.moves_target ? 1 : 0);
}

void concat(const Call& call) {
  ops::for_each_piece(call, [&](const IndexMap& piece) { dispatch_move(call, piece); });
}

/// Copies what the lines leave out, and says whether there is anything to add.
bool begin_scatter(const Call& call, const ScatterLines& lines) {
  if (lines.leaves_gaps) dispatch_move(call, IndexMap::copying(call.output(), call.input(0)));
  return lines.addends > 0 && lines.lines.count() > 0;
}

/// Adds what scatter.glsl needs.
void add_lines(Shader& shader, const Call& call, const ScatterLines& lines,
               const gpu::Formation& formation, Index run = 1) {
  const DType dtype = call.output().dtype();
  const DType taken_as = is_float(dtype) ? dtype : bits_type(dtype);
  shader.writes("Y", call.output(), taken_as).reads("X", call.input(0), taken_as);
  shader.reads("INDICES", call.input(1)).reads("ADDENDS", call.input(2), taken_as);
  shader.walk(lines.lines, run).index("slots", lines.slots).index("addends", lines.addends);
  shader.indices("steps", std::array{lines.step(ScatterLines::out), lines.step(ScatterLines::base),
                                     lines.step(ScatterLines::idx), lines.step(ScatterLines::src)});
  shader.index("abreast", formation.abreast).index("lanes", formation.lanes);
  add_fault(shader, call);
  add_skipped(shader, lines);
}

std::size_t fixed_point_workspace(const Call& call) {
  const gpu::FixedPointPlan plan(call, ScatterLines(call), kSharedBytes, 256);
  return plan.in_shared ? 0 : plan.bytes;
}

void scatter_fixed_point(const Call& call) {
  const ScatterLines lines(call);
  if (!begin_scatter(call, lines)) return;
  const gpu::FixedPointPlan plan(call, lines, kSharedBytes, 256);
  const DType dtype = call.output().dtype();
  constexpr int kMarking = 1;
  for (int phase = 0; phase < (plan.in_shared ? 1 : 4); ++phase) {
    if (phase == kMarking && is_integer(dtype)) continue;
    Shader shader(call, "scatter_fixed_point.comp", {.in_f64 = dtype == DType::f64});
    add_lines(shader, call, lines, plan.formation);
    shader.integer("phase", phase).integer("bits", plan.bits).integer("words", plan.words);
    shader.define("INTEGERS", is_integer(dtype));
    if (plan.in_shared) {
      shader.define("SHARED_BYTES", kSharedBytes);
    } else {
      shader.writes("SUMS", workspace_at(call, 0, DType::u32, {plan.bytes / 4}));
    }
    shader.cover(plan.formation.threads(lines.lines.count()));
  }
}

std::size_t sorted_workspace(const Call& call) {
  return gpu::SortedPlan(call, ScatterLines(call)).workspace_bytes;
}

/// Returns the sorted keys.
Tensor sort_indices(const Call& call, const ScatterLines& lines, const gpu::SortedPlan& plan) {
  constexpr int kWays = gpu::SortedPlan::kWays;
  Tensor keys;
  Index run_length = 1;
  for (int pass = 0; pass == 0 || run_length < lines.addends; ++pass, run_length *= kWays) {
    const Tensor merged =
        workspace_at(call, pass % 2 * plan.keys_bytes, DType::i64, {lines.addends});
    Shader shader(call, "sort_indices.comp", {.threads = 128});
    shader.define("WAYS", kWays).writes("MERGED", merged).reads("KEYS", keys);
    if (pass == 0) {
      shader.reads("INDICES", call.input(1)).index("index_step", lines.step(ScatterLines::idx));
      shader.may_report(gpu::index_fault(call)).integer("slots", lines.slots);
      add_skipped(shader, lines);
    }
    shader.integer("addends", lines.addends).integer("run_length", run_length);
    shader.cover(lines.addends);
    keys = merged;
  }
  return keys;
}

void scatter_sorted(const Call& call) {
  const ScatterLines lines(call);
  if (!begin_scatter(call, lines)) return;
  const gpu::SortedPlan plan(call, lines);
  Tensor keys;
  Tensor starts;
  if (plan.sorts) {
    keys = sort_indices(call, lines, plan);
    starts = workspace_at(call, 2 * plan.keys_bytes, DType::u32, {lines.slots + 1});
    Shader search(call, "sort_indices.comp");
    search.writes("STARTS", starts).reads("KEYS", keys);
    search.integer("slots", lines.slots).integer("addends", lines.addends).cover(lines.slots + 1);
  }
  Shader shader(call, "scatter_sorted.comp");
  shader.define("RUN", plan.run).reads("KEYS", keys).reads("STARTS", starts);
  add_lines(shader, call, lines, plan.formation, plan.run);
  shader.cover(plan.formation.threads(lines.lines.count() / plan.run));
}

gpu::NonzeroPlan plan_nonzero(const Call& call) {
  return {call.input(0).numel(), gpu_of(call).adapter.subgroup_size};
}

void nonzero(const Call& call) {
  const Tensor& x = call.input(0);
  const gpu::NonzeroPlan plan = plan_nonzero(call);
  const Tensor counts = workspace_at(call, 0, DType::u32, {plan.counts});
  for (const bool listing : {false, true}) {
    Shader shader(call, "nonzero.comp");
    shader.reads("X", x, bits_type(x.dtype())).walk(LoopNest(x.shape(), {x.strides()}));
    shader.index("mask", static_cast<Index>(ops::nonzero_bits(x.dtype())));
    shader.integer("span", plan.span).integer("workgroups", plan.workgroups);
    if (listing) {
      shader.reads("COUNTS", counts).writes("POSITIONS", call.output(0));
      shader.writes("TOTAL", call.output(1)).index("positions_step", call.output(0).strides()[0]);
    } else {
      shader.writes("COUNTS", counts);
    }
    shader.dispatch(plan.workgroups);
  }
}

Kernel row(const char* op, const char* name, std::function<void(const Call&)> run,
           std::size_t (*workspace)(const Call&) = nullptr, double bandwidth = 0.9) {
  return {.op = op,
          .backend = Backend::vulkan,
          .name = name,
          .guarantee = kExacting,
          .layouts = Layouts::strided,
          .efficiency = {bandwidth, bandwidth},
          .workspace = workspace,
          .run = std::move(run)};
}

}  // namespace

void dispatch_move(const Call& call, const IndexMap& map) {
  const MovePlan plan(map);
  const bool transposes = plan.method >= MovePlan::Method::squares;
  const bool converts = map.to_type != map.from_type;
  // Whole runs have one pipeline, whatever their elements.
  const bool in_runs = plan.method == MovePlan::Method::units && plan.run > 1 && !converts;
  const DType from_type = in_runs ? DType::u32 : bits_type(map.from_type);
  const Tensor& source = map.from ? *map.source : *map.target;

  Shader shader(call, transposes ? "transpose.comp" : "move.comp");
  shader.define("METHOD", plan.method).define("ELEMENT_BYTES", size_of(from_type));
  shader.define("RUN", in_runs ? 4 : plan.run).define("ITEMS", plan.items);
  shader.define("CONVERTS", converts).define("LOOKS_UP", map.lookup.indices != nullptr);
  if (transposes) {
    shader.define("SIDE", plan.run > 1 ? MovePlan::kSquares * plan.run : MovePlan::kTile);
  }
  shader.writes("Y", *map.target, converts ? map.to_type : from_type).reads("X", source, from_type);
  shader.index("to_offset", map.to - static_cast<std::byte*>(map.target->data()));
  shader.index("from_offset", map.from ? map.from - static_cast<std::byte*>(source.data()) : 0);
  shader.index("threads", plan.threads).index("row_threads", plan.row_threads);
  add_axes(shader, plan.map);
  if (map.lookup.indices) {
    add_lookup(shader, call, plan);
  } else {
    shader.integer("border", static_cast<Index>(map.border));
    shader.index("fill", static_cast<Index>(map.fill));
    const IndexMap::Band band = map.band.value_or(IndexMap::Band{1, 0});
    shader.index("band_first", band.first).index("band_end", band.end);
  }
  shader.cover(plan.threads);
}

void add_movement_rows(Table& table) {
  for (const ops::MappedOperator& op : ops::mapped_operators()) {
    Kernel mapped = row(op.name, "index_map",
                        [plan = op.plan](const Call& call) { dispatch_move(call, plan(call)); });
    mapped.layouts = op.layouts;
    add_rows(table, mapped, op.takes);
  }
  add_rows(table, row("concat", "index_map", concat));
  Kernel general = row("", "fixed_point", scatter_fixed_point, fixed_point_workspace, 0.4);
  general.supports = needs_f64;
  for (const char* op : {"index_add", "scatter_add"}) {
    general.op = op;
    add_rows(table, general);
  }
  Kernel sorted = row("index_add", "sorted", scatter_sorted, sorted_workspace);
  sorted.supports = gpu::SortedPlan::supports;
  add_rows(table, sorted, gpu::SortedPlan::takes);
  add_rows(table, as_embedding_backward(sorted, dispatch_move), gpu::SortedPlan::takes);
  add_rows(table, as_embedding_backward(general, dispatch_move));
  Kernel listing = row("nonzero", "count_and_list", nonzero, [](const Call& call) {
    return plan_nonzero(call).counts * sizeof(std::uint32_t);
  });
  listing.supports = [](const Call& call) -> Decline {
    return call.input(0).numel() <= Index{1} << 31 ? nullptr : "it counts elements in 31 bits";
  };
  add_rows(table, listing);
}

}  // namespace stoker::vulkan
