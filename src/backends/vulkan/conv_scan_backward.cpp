// The gradients of convolutions and scans.
#include "backends/gpu/conv_scan_backward.hpp"

#include "backends/vulkan/conv.hpp"
#include "backends/vulkan/families.hpp"

namespace stoker::vulkan {
namespace {

Tensor tensor_of(const Call& call, const gpu::Scratch& scratch) {
  return workspace_at(call, scratch.offset, accumulator_of(call.input(0).dtype()), {scratch.count});
}

/// Only large calls are worth a pipeline for each dtype.
Shader shader_for(const Call& call, std::string_view file, int threads) {
  const Tensor& g = call.input(0);
  return {
      call,
      file,
      {.threads = threads, .in_f64 = g.dtype() == DType::f64, .any_dtypes = g.numel() < 1 << 16}};
}

/// Another operand takes the place of one that was left out, so that one pipeline serves both
/// cases.
Tensor or_else(const Tensor& operand, const Tensor& stand_in) {
  return operand.numel() > 0 ? operand : stand_in;
}

void add_parts(const Call& call, const gpu::SumOfParts& sum) {
  Shader shader = shader_for(call, "add_parts.comp", gpu::SumOfParts::kThreads);
  shader.reads("SUMS", tensor_of(call, sum.sums)).writes("OUT", sum.out);
  shader.index("parts", sum.parts).index("inner", sum.inner).index("count", sum.count);
  shader.index("first", sum.first).index("run", sum.run).index("stride", sum.stride);
  shader.integer("lanes", sum.lanes()).dispatch(sum.blocks());
}

template <class Plan>
void bind_sum(const Call& call, Shader& shader, const Plan& plan) {
  const ops::PixelSum& sum = plan.of;
  bind_geometry(shader.writes("SUMS", tensor_of(call, plan.sums)), sum.geometry);
  shader.integer("batch", sum.batch).integer("groups", sum.groups).integer("rows", sum.rows);
  shader.integer("channels", sum.channels).integer("pixels", sum.pixels());
  shader.integer("part_length", plan.parts.length);
}

void sum_directly(const Call& call, const gpu::DirectSum& plan) {
  const ops::PixelSum& sum = plan.of;
  Shader shader = shader_for(call, "pixel_sum_direct.comp", gpu::DirectSum::kThreads);
  shader.define("REDUCES", true)
      .reads("COARSE", sum.coarse)
      .reads("FINE", or_else(sum.fine, sum.coarse));
  bind_sum(call, shader, plan);
  shader.integer("padding_value", sum.fine.defined() ? 0 : 1).dispatch(plan.sums.count);
}

void sum_in_tiles(const Call& call, const gpu::TiledSum& plan) {
  const bool cooperative = is_half(plan.working);
  const Tensor coarse = gather_channels(call, plan.coarse, plan.of.rows, cooperative);
  const Tensor fine = gather_channels(call, plan.fine, plan.of.channels, cooperative);
  const Matrices matrices(call, plan.working);
  const gpu::Tile tile = plan.tile;
  Shader shader(call, "pixel_sum_tiled.comp", {.threads = cooperative ? matrices.threads() : 256});
  if (cooperative) matrices.declare(shader, false, false);
  bind_sum(call, define_tile(shader, tile).reads("COARSE", coarse).reads("FINE", fine), plan);
  shader.dispatch(plan.parts.count * plan.of.groups * tile.count(plan.of.rows, plan.columns));
}

void causal_conv(const Call& call, const gpu::CausalConvPlan& p) {
  const auto pass = [&](bool finds_slopes) {
    Shader shader = shader_for(call, "causal_conv_backward.comp", gpu::CausalConvPlan::kThreads);
    shader.define("FINDS_SLOPES", finds_slopes).define("REDUCES", !finds_slopes);
    shader.reads("X", p.x).reads("W", p.w).reads("HISTORY", or_else(p.history, p.w));
    shader.integer("channels", p.channels).integer("steps", p.steps).integer("taps", p.taps);
    shader.integer("has_history", p.history.defined() ? 1 : 0);
    return shader;
  };
  const Tensor slopes = tensor_of(call, p.slopes);
  if (p.steps > 0) {
    pass(true)
        .reads("G", p.g)
        .reads("BIAS_ROW", or_else(p.bias, p.w))
        .writes("SLOPES", slopes)
        .index("count", p.x.numel())
        .integer("has_bias", p.bias.defined() ? 1 : 0)
        .integer("silu", p.silu ? 1 : 0)
        .cover(p.x.numel());
  }
  pass(false)
      .reads("SLOPES", slopes)
      .writes("DX", p.dx)
      .writes("DHISTORY", or_else(p.dhistory, p.dx))
      .writes("DW_SUMS", tensor_of(call, p.dw_sums))
      .writes("DBIAS_SUMS", tensor_of(call, p.dbias_sums))
      .dispatch(p.batch * p.channels);
}

void scan(const Call& call, const gpu::ScanPlan& p, const gpu::ScanPlan::Pass& pass) {
  Shader shader = shader_for(call, "scan_backward.comp", gpu::ScanPlan::kThreads);
  shader.define("SELECTIVE", p.selective).reads("G", p.g).reads("X", p.x).reads("DT", p.dt);
  shader.reads("A", p.a).reads("B", p.b).reads("C", p.c);
  shader.reads("H_GIVEN", or_else(p.h0, p.a)).reads("GH", or_else(p.gh, p.a));
  shader.writes("DH0", or_else(p.dh0, p.da)).writes("CHECKPOINTS", tensor_of(call, p.checkpoints));
  shader.writes("CHANNEL_SUMS", tensor_of(call, p.channel_sums));
  shader.writes("STATE_SUMS", tensor_of(call, p.state_sums))
      .writes("DA_SUMS", tensor_of(call, p.da_sums));
  shader.index("channel_half", p.channel_sums.count / 2)
      .index("state_half", p.state_sums.count / 2);
  shader.index("workgroups", p.blocks).integer("batch", p.batch).integer("steps", p.steps);
  shader.integer("heads", p.heads).integer("groups", p.groups);
  shader.integer("channels", p.channels).integer("states", p.states);
  shader.integer("segment_steps", p.segment_steps).integer("segments", p.segments);
  shader.integer("first", pass.first).integer("count", pass.steps);
  shader.integer("retreats", pass.retreats ? 1 : 0).integer("softplus", p.softplus ? 1 : 0);
  shader.integer("has_h0", p.h0.defined() ? 1 : 0).integer("has_gh", p.gh.defined() ? 1 : 0);
  shader.dispatch(p.blocks);
}

}  // namespace

void add_conv_scan_backward_rows(Table& table) {
  static constexpr gpu::GradientRows kRows{Backend::vulkan, needs_f64,    "cooperative", add_parts,
                                           sum_directly,    sum_in_tiles, causal_conv,   scan};
  kRows.add_to(table);
}

}  // namespace stoker::vulkan
