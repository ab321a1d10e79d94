#include "backends/vulkan/conv.hpp"

#include "backends/vulkan/families.hpp"

namespace stoker::vulkan {
namespace {

using experimental::Kernel;
using gpu::ConvRuns;
using ops::ConvCall;

/// Adds what conv.glsl needs.
void bind_phase(Shader& shader, const ConvCall& conv, const Tensor& y,
                const ops::Correlation& phase) {
  const Dims& ys = y.strides();
  const bool biased = conv.bias.defined();
  // Without a bias another operand stands in, so that one pipeline serves both cases.
  shader.writes("Y", y).reads("BIAS", biased ? conv.bias : conv.w);
  shader.index("bias_stride", biased ? conv.bias.strides()[0] : 0);
  shader.index("y_first", phase.down.first_output * ys[2] + phase.across.first_output * ys[3]);
  shader.indices("y_strides", std::array{ys[0], ys[1], ys[2] * phase.down.output_step,
                                         ys[3] * phase.across.output_step});
  bind_geometry(shader, phase);
  shader.integer("biased", biased ? 1 : 0).integer("batch", conv.batch);
  shader.integer("out_channels", conv.out_channels);
}

/// Too little work to be worth a pipeline for each dtype.
bool is_small(const Call& call) { return call.output().numel() < 1 << 14; }

void run_direct(const Call& call) {
  constexpr int kRows = 4;
  constexpr int kThreads = 128;
  const ConvCall conv(call);
  const Tensor& y = call.output();
  for (Index i = 0; i < conv.phases(); ++i) {
    const ops::Correlation phase = conv.phase(i);
    const Index workgroups =
        ceil_div(conv.batch * ceil_div(phase.down.outputs, kRows) * phase.across.outputs, kThreads);
    Shader shader(
        call, "conv_direct.comp",
        {.threads = kThreads, .in_f64 = y.dtype() == DType::f64, .any_dtypes = is_small(call)});
    shader.define("ROWS", kRows).reads("X", conv.x).reads("W", conv.w);
    shader.indices("x_strides", conv.x.strides()).indices("w_strides", conv.weight_strides());
    bind_phase(shader, conv, y, phase);
    shader.integer("in_channels", conv.in_channels).integer("workgroups_a_channel", workgroups);
    shader.dispatch(workgroups * y.shape()[1]);
  }
}

ConvRuns runs_for(const ConvCall& conv, bool cooperative) {
  return {conv, cooperative ? conv.x.dtype() : DType::f32};
}

void run_product(const Call& call, bool cooperative) {
  const ConvCall conv(call);
  const Tensor& y = call.output();
  const Matrices matrices(call, y.dtype());
  const ConvRuns runs = runs_for(conv, cooperative);
  const Tensor x = gather_channels(call, runs.x, conv.in_channels, cooperative);
  const Tensor w = gather_channels(call, runs.w, conv.in_channels, cooperative);
  const Dims x_strides = dense_strides(Dims(runs.x.extents));
  const Dims w_strides = dense_strides(Dims(runs.w.extents));
  for (Index i = 0; i < conv.phases(); ++i) {
    const ops::Correlation phase = conv.phase(i);
    const Index pixels = conv.batch * phase.pixels();
    const gpu::Tile tile = tile_for(call, conv.out_channels, pixels, conv.options.groups);
    Shader shader(call, "conv_tiled.comp",
                  {.threads = cooperative ? matrices.threads() : 256,
                   .any_dtypes = !cooperative && is_small(call)});
    if (cooperative) matrices.declare(shader, true, true);
    define_tile(shader, tile).reads("X", x).reads("W", w);
    bind_phase(shader, conv, y, phase);
    shader.integer("pixels", pixels).integer("blocks", runs.blocks);
    shader.integer("x_block", x_strides[1]).integer("w_block", w_strides[1]);
    shader.integer("w_channel", w_strides[2]).integer("w_row", w_strides[3]);
    shader.integer("y_in_runs", gpu::written_in_runs(y, phase) ? 1 : 0);
    shader.dispatch(conv.options.groups * tile.count(conv.out_channels, pixels));
  }
}

Kernel product_row(Kernel row, bool cooperative) {
  row.name = cooperative ? "cooperative" : "tiled";
  if (cooperative) row.guarantee = experimental::Guarantee{};
  row.efficiency = {cooperative ? 3 : 0.4, 0.4};
  row.tilings = gpu::Tile::tilings();
  row.supports = [cooperative](const Call& call) {
    const ConvCall conv(call);
    const Decline why = cooperative ? Matrices(call, conv.x.dtype()).declines() : nullptr;
    return why ? why : runs_for(conv, cooperative).declines();
  };
  row.workspace = [cooperative](const Call& call) {
    return runs_for(ConvCall(call), cooperative).workspace();
  };
  row.run = [cooperative](const Call& call) { run_product(call, cooperative); };
  return row;
}

Decline direct_supports(const Call& call) {
  const Decline why = needs_f64(call);
  return why ? why : gpu::positions_overflow(ConvCall(call));
}

}  // namespace

void bind_geometry(Shader& shader, const ops::Correlation& geometry) {
  for (const auto& [name, axis] : {std::pair{"down", geometry.down}, {"across", geometry.across}}) {
    const auto add = [&shader, prefix = name](std::string_view field, Index value) {
      shader.integer(text("{}_{}", prefix, field), value);
    };
    add("inputs", axis.inputs);
    add("outputs", axis.outputs);
    add("taps", axis.taps);
    add("origin", axis.origin);
    add("stride", axis.stride);
    add("dilation", axis.dilation);
    add("first_tap", axis.first_tap);
    add("tap_step", axis.tap_step);
  }
}

Tensor gather_channels(const Call& call, const ConvRuns::Copy& copy, Index channels, bool halves) {
  Tensor runs = workspace_at(call, copy.offset, DType::u32, {copy.runs, 4});
  Shader shader(call, "conv_channels.comp", {.any_dtypes = halves || is_small(call)});
  shader.define("HALVES", halves).reads("SOURCE", copy.source).writes("RUNS", runs);
  shader.indices("extents", copy.extents).indices("strides", copy.strides);
  shader.index("count", copy.runs).integer("channels", channels).cover(copy.runs);
  return runs;
}

void add_conv_rows(Table& table) {
  for (const char* op : ops::kConvolutions) {
    const Kernel direct{.op = op,
                        .backend = Backend::vulkan,
                        .name = "direct",
                        .guarantee = kExacting,
                        .layouts = Layouts::strided,
                        .efficiency = {0.05, 0.4},
                        .supports = direct_supports,
                        .run = run_direct};
    add_rows(table, direct);
    add_rows(table, product_row(direct, false),
             [](const Signature& dtypes) { return dtypes[0] != DType::f64; });
    add_rows(table, product_row(direct, true),
             [](const Signature& dtypes) { return is_half(dtypes[0]); });
  }
}

}  // namespace stoker::vulkan
