// The loss, the optimiser, and the gradients of the softmaxes, the norms, amax_to_shape and pad.
#include "backends/gpu/training.hpp"

#include <bit>
#include <cmath>

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/teams.hpp"

namespace stoker::vulkan {
namespace {

using gpu::Tiling;

/// Vulkan does not say how large a device is. This fills the largest.
std::int64_t resident_threads(const Call& /*call*/) { return 65536; }

/// For the small shaders, of which one pipeline serves all dtypes.
ShaderOptions for_any_dtypes(const Call& call) {
  return {.in_f64 = call.input(0).dtype() == DType::f64, .any_dtypes = true};
}

void run_softmax(const Call& call, const Sweep& sweep, const Tiling& tiling, bool logarithm) {
  each_phase(tiling, [&](Phase phase) {
    Shader shader = team_shader(call, "softmax_backward.comp", sweep, tiling, phase, 3);
    shader.setting("LOGARITHM", logarithm ? 1 : 0);
    shader.reads("FORWARD", call.input(1)).dispatch(tiling.tiles * tiling.splits);
  });
}

void run_amax(const Call& call, const Sweep& sweep, const Tiling& tiling) {
  each_phase(tiling, [&](Phase phase) {
    team_shader(call, "amax_backward.comp", sweep, tiling, phase, 3)
        .reads("FORWARD", call.input(1))
        .dispatch(tiling.tiles * tiling.splits);
  });
}

void run_norm(const Call& call, const gpu::NormBackwardPlan& plan) {
  const ops::NormBackwardCall& norm = plan.norm;
  const Index columns = plan.sums * plan.width;
  const Tensor partials =
      workspace_at(call, 0, accumulator_of(norm.x.dtype()), {plan.partial_rows, columns});
  if (plan.tiling.tiles > 0) {
    Shader shader =
        team_shader(call, "norm_backward.comp", plan.sweep, plan.tiling, Phase::whole, 4);
    // Where x stands in for an operand, it is not read.
    const auto or_x = [&](const Tensor& operand) { return operand.defined() ? operand : norm.x; };
    shader.reads("FORWARD", norm.x).reads("RESIDUAL", or_x(norm.residual));
    shader.reads("WEIGHT", or_x(norm.weight)).writes("TERMS", partials);
    shader.setting("CENTRED", norm.centred ? 1 : 0);
    shader.setting("SCALED", norm.weight.defined() ? 1 : 0);
    shader.setting("ADDS", norm.residual.defined() ? 1 : 0);
    shader.setting("SUMS", plan.sums);
    shader.real("eps", norm.eps).real("share", 1 / static_cast<double>(plan.width));
    shader.index("teams", plan.teams).dispatch(plan.tiling.tiles);
  }
  if (plan.sums == 0) return;
  constexpr int kColumns = gpu::NormBackwardPlan::kColumns;
  Shader shader(call, "sum_columns.comp", for_any_dtypes(call));
  shader.reads("TERMS", partials).writes("FIRST", norm.dweight);
  shader.writes("SECOND", plan.sums > 1 ? norm.dbias : norm.dweight).define("WIDE", kColumns);
  shader.index("rows", plan.partial_rows).index("columns", columns).index("width", plan.width);
  shader.dispatch(ceil_div(columns, kColumns));
}

void run_pad(const Call& call) {
  constexpr int kItems = 8;
  const Tensor& dx = call.output();
  const ops::PaddedAxes padding = ops::padded_axes(call);
  // Few ranks make few pipelines. The axes that are added have one step.
  const int rank = padding.rank <= 3 ? 3 : kMaxRank;
  std::vector<Index> words;
  for (int i = 0; i < rank; ++i) {
    const ops::PaddedAxis axis =
        i < padding.rank ? padding.axes[i] : ops::PaddedAxis{1, 0, 0, 0, {}};
    words.insert(words.end(), {axis.length, axis.before, axis.after, axis.step});
  }
  const Index row_threads = ceil_div(words[0], kItems);
  const Index rows = dx.numel() / words[0];
  Shader shader(call, "pad_backward.comp", {.in_f64 = dx.dtype() == DType::f64});
  shader.define("AXES", rank).define("ITEMS", kItems).reads("G", call.input(0)).writes("DX", dx);
  shader.indices("axes", words).index("rows", rows).index("row_threads", row_threads);
  shader.setting("MODE", static_cast<Index>(*call.options<PadOptions>().mode));
  shader.cover(rows * row_threads);
}

void run_cross_entropy(const Call& call, const gpu::LossPlan& plan) {
  const ops::LossCall& loss = plan.loss;
  const DType wide = accumulator_of(loss.logits.dtype());
  const Tensor count = loss.needs_count() ? workspace_at(call, 0, wide, {}) : Tensor();
  const Tensor losses = plan.adds_losses()
                            ? workspace_at(call, gpu::LossPlan::kLossesAt, wide, {loss.rows})
                            : loss.loss;
  const auto add_targets = [&](Shader& shader) -> Shader& {
    shader.reads("TARGETS", loss.target, DType::u8);
    shader.integer("target_type", static_cast<Index>(loss.target.dtype()));
    return shader.index("ignore_index", loss.options.ignore_index);
  };
  const auto tally = [&](const Tensor& result, bool adds) {
    Shader shader(call, "tally_rows.comp", for_any_dtypes(call));
    add_targets(shader).reads("LOSSES", losses).writes("RESULT", result).index("rows", loss.rows);
    shader.integer("adds", adds ? 1 : 0)
        .integer("zero_if_empty", loss.options.zero_if_empty ? 1 : 0);
    shader.integer("averages", loss.options.reduction == LossReduction::mean ? 1 : 0).dispatch(1);
  };

  if (count.defined()) tally(count, false);
  if (plan.tiling.tiles > 0) {
    Shader shader =
        team_shader(call, "cross_entropy.comp", plan.sweep, plan.tiling, Phase::whole, 2);
    add_targets(shader).writes("LOSSES", losses).may_report(gpu::Fault::cross_entropy);
    shader.writes("DLOGITS", loss.dlogits).reads("COUNT", count).reads("SCALES", loss.scales);
    shader.real("scale", loss.scale).index("scale_step", loss.scale_step);
    shader.dispatch(plan.tiling.tiles);
  }
  if (plan.adds_losses()) tally(loss.loss, true);
}

void run_adamw(const Call& call, const gpu::AdamWBatch& batch) {
  constexpr std::size_t kWords = 9;  // Of a member, as the shader reads them.
  const auto& options = call.options<AdamWOptions>();
  const ops::AdamWPart& first = batch.members[0].part;
  Shader shader(call, "adamw.comp", {.in_f64 = first.p.dtype() == DType::f64});
  std::vector<Index> words;
  for (const auto& [part, first_block, in_runs] : batch.members) {
    words.insert(words.end(), {first_block, part.p.numel(), in_runs ? 1 : 0,
                               static_cast<Index>(part.rounded.dtype())});
    for (const Tensor* tensor : {&part.p, &part.g, &part.m, &part.v, &part.rounded}) {
      words.push_back(std::bit_cast<Index>(tensor->data()));
      shader.touches(*tensor, tensor != &part.g);
    }
  }
  words.resize(gpu::AdamWBatch::kMost * kWords);
  shader.indices("members", words).integer("count", std::ssize(batch.members));
  shader.define("MOST", gpu::AdamWBatch::kMost).define("WORDS", kWords);
  shader.define("BLOCK_ELEMENTS", gpu::AdamWBatch::kBlockElements)
      .define("P_TYPE", first.p.dtype());
  shader.define("G_TYPE", first.g.dtype()).define("M_TYPE", first.m.dtype());
  shader.reads("LR", first.lr).reads("STEP", first.step).reads("GRAD_SCALE", first.grad_scale);
  shader.real("lr", options.lr.scalar.value_or(0));
  shader.real("step", static_cast<double>(options.step.scalar.value_or(0)));
  shader.real("grad_scale", options.grad_scale.scalar.value_or(1));
  shader.real("beta1", options.beta1).real("rest1", 1 - options.beta1);
  shader.real("beta2", options.beta2).real("rest2", 1 - options.beta2);
  shader.real("log1", std::log(options.beta1)).real("log2", std::log(options.beta2));
  shader.real("eps", options.eps).real("weight_decay", options.weight_decay);
  shader.may_report(gpu::Fault::adamw_update).dispatch(batch.blocks);
}

}  // namespace

void add_training_rows(Table& table) {
  gpu::add_training_rows(
      table, {Backend::vulkan, team_shape, resident_threads, needs_f64, run_softmax, run_amax,
              run_norm, run_pad, run_cross_entropy, run_adamw});
}

}  // namespace stoker::vulkan
