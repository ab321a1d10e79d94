#include <algorithm>
#include <bit>

#include "backends/gpu/scans.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {
namespace {

using gpu::kScanThreads;

/// Adds `args.strides_NAME`, for the tensor's first `axes`.
void add_strides(Shader& shader, std::string_view name, const Tensor& tensor, int axes) {
  if (!tensor.defined() || axes == 0) return;
  shader.indices(text("strides_{}", name), std::span(tensor.strides().begin(), axes));
}

void run_conv(const Call& call) {
  const ops::CausalConvCall c(call);
  const bool aligned = in_runs_of_four(c.x) && in_runs_of_four(c.y);
  Shader shader(call, "causal_conv.comp", {.in_f64 = c.x.dtype() == DType::f64});
  shader.define("ALIGNED", aligned).writes("Y", c.y);
  add_strides(shader, "Y", c.y, 3);
  for (const auto& [name, input] :
       {std::pair{"X", &c.x}, {"W", &c.w}, {"BIAS_ROW", &c.bias}, {"HISTORY", &c.history}}) {
    add_strides(shader.reads(name, *input), name, *input, input->rank());
  }
  const Index runs = ceil_div(c.steps, gpu::kConvRun);
  const Index count = c.batch * c.channels * runs;
  shader.index("count", count)
      .index("channels", c.channels)
      .index("steps", c.steps)
      .index("runs", runs);
  shader.integer("taps", c.taps).integer("silu", c.silu ? 1 : 0);
  shader.integer("across_channels", c.x.strides()[1] == 1 ? 1 : 0).cover(count);
}

/// A scan's shader, with what scan.glsl needs and the operands that are named. The strides of their
/// dense last axes are left out, so that all arguments fit in the push constants.
Shader scan_shader(const Call& call, const ops::ScanCall& scan, std::string_view file,
                   std::initializer_list<std::string_view> operands) {
  Shader shader(call, file,
                {.threads = kScanThreads, .in_f64 = call.output().dtype() == DType::f64});
  const auto add = [&](std::string_view name, const ops::ScanOperand& operand,
                       bool is_output = false) {
    if (std::ranges::count(operands, name) == 0) return;
    is_output ? shader.writes(name, operand.tensor) : shader.reads(name, operand.tensor);
    add_strides(shader, name, operand.tensor, operand.tensor.rank() - 1);
  };
  add("X", scan.x);
  add("DT", scan.dt);
  add("A", scan.a);
  add("B", scan.b);
  add("C", scan.c);
  add("H0", scan.h0);
  add("Y", scan.y, true);
  add("H", scan.h, true);
  shader.define("SELECTIVE", scan.selective);
  shader.integer("steps", scan.steps)
      .integer("channels", scan.channels)
      .integer("states", scan.states);
  if (scan.selective) {
    shader.integer("softplus", scan.softplus ? 1 : 0);
  } else {
    shader.integer("heads", scan.heads).integer("groups", scan.groups);
  }
  return shader;
}

Shader whole_scan(const Call& call, const ops::ScanCall& scan, std::string_view file) {
  return scan_shader(call, scan, file, {"X", "DT", "A", "B", "C", "H0", "Y", "H"});
}

void run_recurrent(const Call& call) {
  const ops::ScanCall scan(call);
  const int subgroup = gpu_of(call).adapter.subgroup_size;
  // Few sizes make few pipelines.
  const Index room =
      std::bit_ceil(static_cast<unsigned>(std::max<Index>({scan.states, subgroup, 16})));
  whole_scan(call, scan, "scan_recurrent.comp")
      .define("HELD", room / subgroup)
      .dispatch(scan.batch * scan.heads * ceil_div(scan.channels, kScanThreads / subgroup));
}

void run_staged(const Call& call) {
  const ops::ScanCall scan(call);
  whole_scan(call, scan, "scan_staged.comp")
      .dispatch(scan.batch * ceil_div(scan.channels, gpu::kStagedChannels));
}

void run_chunked(const Call& call) {
  const ops::ScanCall scan(call);
  const gpu::ChunkPlan plan(scan);
  const auto floats = [&](Index first, Index count) {
    return workspace_at(call, first * Index{sizeof(float)}, DType::f32, {count});
  };
  const Tensor states = floats(0, plan.states);
  const Tensor scores = floats(plan.states, plan.scores);
  const Tensor decays = floats(plan.states + plan.scores, plan.decays);
  // No barrier stands between the first two, so the few tiles of scores take no time of their own.
  scan_shader(call, scan, "ssd_score.comp", {"B", "C"})
      .writes("SCORES", scores)
      .dispatch(plan.score_tiles);
  scan_shader(call, scan, "ssd_gather.comp", {"X", "DT", "A", "B"})
      .writes("STATES", states)
      .writes("DECAYS", decays)
      .dispatch(plan.state_tiles);
  scan_shader(call, scan, "ssd_carry.comp", {"H0", "H"})
      .writes("STATES", states)
      .reads("DECAYS", decays)
      .index("runs", plan.carried_runs)
      .cover(plan.carried_runs);
  scan_shader(call, scan, "ssd_output.comp", {"X", "DT", "A", "C", "Y"})
      .reads("STATES", states)
      .reads("SCORES", scores)
      .dispatch(plan.output_tiles);
}

}  // namespace

void add_state_space_rows(Table& table) {
  gpu::StateSpaceRows{Backend::vulkan, Layouts::rows, needs_f64,  run_conv,
                      run_recurrent,   run_staged,    run_chunked}
      .add_to(table);
}

}  // namespace stoker::vulkan
