// The reductions, cumsum, the softmaxes and the norms.
#include <bit>

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/teams.hpp"

namespace stoker::vulkan {
namespace {

using gpu::Tiling;

/// The most that every device has.
constexpr int kThreads = 256;

/// Adds `args.name`: each axis's extent, then the strides of `operands`. A shader takes either one
/// axis or any number, which makes few pipelines.
void add_axes(Shader& shader, std::string_view name, const Axes& axes, int operands, bool flat) {
  std::array<Index, kMaxRank * (1 + Axes::kMaxOperands)> words{};
  for (int axis = 0; axis < axes.rank(); ++axis) {
    Index* own = &words.at(axis * (1 + operands));
    own[0] = axes[axis].extent;
    std::copy_n(axes[axis].strides.begin(), operands, own + 1);
  }
  shader.indices(name, std::span(words).first((flat ? 1 : kMaxRank) * (1 + operands)));
}

void run_reduce(const Call& call, const Sweep& sweep, const Tiling& tiling, ops::Fold fold) {
  each_phase(tiling, [&](Phase phase) {
    const bool adds = ops::adds(fold);
    Shader shader =
        team_shader(call, adds ? "sum.comp" : "extreme.comp", sweep, tiling, phase, 2, adds);
    if (adds) {
      const auto count = static_cast<double>(sweep.along.count());
      shader.real("divisor", fold == ops::Fold::sum ? 1
                             : count > 0            ? count
                                                    : std::numeric_limits<double>::quiet_NaN());
    } else {
      shader.define("INDEXED", ops::gives_index(fold));
      shader.setting("LEAST", ops::seeks_least(fold) ? 1 : 0);
    }
    shader.dispatch(tiling.tiles * (phase == Phase::measure ? tiling.splits : 1));
  });
}

void run_cumsum(const Call& call, const Sweep& sweep, const Tiling& tiling) {
  each_phase(tiling, [&](Phase phase) {
    team_shader(call, "cumsum.comp", sweep, tiling, phase, 2)
        .dispatch(tiling.tiles * tiling.splits);
  });
}

void run_softmax(const Call& call, const Sweep& sweep, const Tiling& tiling, bool logarithm) {
  each_phase(tiling, [&](Phase phase) {
    Shader shader = team_shader(call, "softmax.comp", sweep, tiling, phase, 2);
    shader.setting("LOGARITHM", logarithm ? 1 : 0);
    shader.dispatch(tiling.tiles * tiling.splits);
  });
}

void run_norm(const Call& call, const Sweep& sweep, const Tiling& tiling,
              const ops::NormCall& norm) {
  const bool adds = norm.residual.defined();
  const auto step_of = [](const Tensor& vector) {
    return vector.defined() ? vector.strides()[0] : 0;
  };
  each_phase(tiling, [&](Phase phase) {
    Shader shader = team_shader(call, "norm.comp", sweep, tiling, phase, adds ? 4 : 2);
    if (adds) shader.reads("RESIDUAL", norm.residual).writes("SUM", call.output(1));
    shader.define("CENTRED", norm.centred)
        .reads("WEIGHT", norm.weight)
        .reads("BIAS_ROW", norm.bias);
    shader.index("weight_step", step_of(norm.weight)).index("bias_step", step_of(norm.bias));
    shader.real("eps", norm.eps).real("share", 1 / static_cast<double>(sweep.along.count()));
    shader.dispatch(tiling.tiles * tiling.splits);
  });
}

}  // namespace

gpu::TeamShape team_shape(const Call& call) {
  const DType dtype = call.input(0).dtype();
  return {is_half(dtype) ? 8 : 4, is_half(dtype) || dtype == DType::f32 ? 4 : 0, kThreads, kThreads,
          0};
}

Shader team_shader(const Call& call, std::string_view file, const Sweep& sweep,
                   const Tiling& tiling, Phase phase, int operands, bool computes) {
  const DType dtype = call.input(0).dtype();
  const bool scattered = tiling.access == gpu::Access::scattered;
  // A software device takes long to compile, so there one pipeline serves all scattered calls.
  const bool general =
      scattered && (gpu_of(call).adapter.info.software || team_shape(call).column_run == 0);
  const bool flat = !general && sweep.lines.rank() == 1 && sweep.along.rank() == 1;
  Shader shader(
      call, file,
      {.threads = kThreads, .in_f64 = computes && dtype == DType::f64, .any_dtypes = general});
  shader.define("ACCESS", tiling.access).define("FLAT", flat).define("OPERANDS", operands);
  shader.define("PAIRED", is_half(dtype)).define("INTEGERS", computes && is_integer(dtype));
  shader.reads("X", call.input(0)).writes("Y", call.output());
  // Without splits there is no workspace, and any address will do.
  const auto bytes = static_cast<Index>(tiling.workspace_bytes());
  shader.writes("PARTIALS", bytes > 0 ? workspace_at(call, 0, DType::u8, {bytes}) : call.output(),
                DType::u8);
  add_axes(shader, "lines", sweep.lines, operands, flat);
  shader.index("line_count", sweep.lines.count())
      .index("line_length", sweep.along.count())
      .index("span", tiling.span);
  if (file == "sum.comp" || file == "extreme.comp" || file == "amax_backward.comp") {
    add_axes(shader, "along", sweep.along, 1, flat);
    shader.define("FOLDS", true);
  } else {
    shader.indices("steps", std::span(sweep.along[0].strides).first(operands));
  }
  shader.integer("line_rank", sweep.lines.rank()).integer("along_rank", sweep.along.rank());
  shader.integer("tiles", tiling.tiles).integer("splits", tiling.splits);
  shader.setting("NEIGHBOURS_ACROSS", sweep.across ? 1 : 0);
  shader.setting("MEMBER_BITS", std::countr_zero(static_cast<unsigned>(tiling.members)));
  shader.setting("ONLY_RUNS", tiling.only_runs);
  shader.setting("PHASE", static_cast<Index>(phase));
  return shader;
}

void add_sweep_rows(Table& table) {
  gpu::add_sweep_rows(table, {Backend::vulkan, team_shape, needs_f64, run_reduce, run_cumsum,
                              run_softmax, run_norm});
}

}  // namespace stoker::vulkan
