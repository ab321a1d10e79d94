#include "backends/cuda/conv.hpp"

#include <algorithm>

#include "backends/cuda/cudnn.hpp"
#include "backends/cuda/families.hpp"

namespace stoker::cuda {
namespace {

using experimental::Kernel;
using gpu::ConvRuns;
using ops::ConvCall;

/// With x and w where they lie.
ConvArguments arguments_of(const ConvCall& conv, const Tensor& y, const ops::Correlation& phase) {
  const Dims& xs = conv.x.strides();
  const Dims& ys = y.strides();
  const std::array ws = conv.weight_strides();
  const Index first = phase.down.first_output * ys[2] + phase.across.first_output * ys[3];
  return {
      .y = static_cast<std::byte*>(y.data()) + first * static_cast<Index>(size_of(y.dtype())),
      .x = conv.x.data(),
      .w = conv.w.data(),
      .bias = scalars_of(conv.bias),
      .y_strides = {ys[0], ys[1], ys[2] * phase.down.output_step, ys[3] * phase.across.output_step},
      .x_strides = {conv.in_channels * xs[1], xs[1], xs[0], xs[2], xs[3]},
      .w_strides = {ws[0], ws[2], ws[1], ws[3], ws[4]},
      .down = narrowed(phase.down),
      .across = narrowed(phase.across),
      .batch = static_cast<int>(conv.batch),
      .groups = static_cast<int>(conv.options.groups),
      .in_channels = static_cast<int>(conv.in_channels),
      .out_channels = static_cast<int>(conv.out_channels),
      .y_in_runs = gpu::written_in_runs(y, phase)};
}

void run_direct(const Call& call) {
  constexpr int kRows = 4;
  const ConvCall conv(call);
  const Tensor& y = call.output();
  for (Index i = 0; i < conv.phases(); ++i) {
    const ops::Correlation phase = conv.phase(i);
    const Index threads = conv.batch * ceil_div(phase.down.outputs, kRows) * phase.across.outputs;
    launch(call, program("conv.cu", "conv_direct", y.dtype(), kRows),
           {ceil_div(threads, 128), 128, static_cast<int>(std::min<Index>(y.shape()[1], 65535))},
           arguments_of(conv, y, phase));
  }
}

DType working_dtype(const Call& call, bool tensor_cores) {
  return tensor_cores ? call.output().dtype() : DType::f32;
}

void run_product(const Call& call, bool tensor_cores) {
  const ConvCall conv(call);
  const Tensor& y = call.output();
  const DType working = working_dtype(call, tensor_cores);
  const ConvRuns runs(conv, working);
  gather_channels(call, runs.x, conv.in_channels, working);
  gather_channels(call, runs.w, conv.in_channels, working);
  for (Index i = 0; i < conv.phases(); ++i) {
    const ops::Correlation phase = conv.phase(i);
    ConvArguments args = arguments_of(conv, y, phase);
    args.x = call.workspace + runs.x.offset;
    args.w = call.workspace + runs.w.offset;
    args.in_channels = static_cast<int>(runs.blocks);
    std::ranges::copy(dense_strides(Dims(runs.x.extents)), args.x_strides);
    std::ranges::copy(dense_strides(Dims(runs.w.extents)), args.w_strides);
    const Index pixels = conv.batch * phase.pixels();
    const gpu::Tile tile = tile_for(call, conv.out_channels, pixels, args.groups);
    const Index tiles = args.groups * tile.count(conv.out_channels, pixels);
    launch(call,
           program("conv.cu", tensor_cores ? "conv_mma" : "conv_tiled", y.dtype(), tile.rows,
                   tile.columns),
           tensor_cores ? tensor_core_grid(tile, tiles) : plain_grid(tiles), args);
  }
}

Kernel product_row(Kernel row, bool tensor_cores) {
  row.name = tensor_cores ? "tiled_mma" : "tiled";
  row.efficiency = {tensor_cores ? 4 : 0.5, 0.4};
  row.tilings = gpu::Tile::tilings();
  row.supports = [tensor_cores](const Call& call) {
    const ConvCall conv(call);
    const Decline why = tensor_cores ? needs_mma(call) : nullptr;
    return why ? why : ConvRuns(conv, working_dtype(call, tensor_cores)).declines();
  };
  row.workspace = [tensor_cores](const Call& call) {
    return ConvRuns(ConvCall(call), working_dtype(call, tensor_cores)).workspace();
  };
  row.run = [tensor_cores](const Call& call) { run_product(call, tensor_cores); };
  return row;
}

}  // namespace

ConvArguments::Axis narrowed(const ops::ConvAxis& axis) {
  const auto word = [](Index value) { return static_cast<int>(value); };
  return {word(axis.inputs), word(axis.outputs),  word(axis.taps),      word(axis.origin),
          word(axis.stride), word(axis.dilation), word(axis.first_tap), word(axis.tap_step)};
}

void gather_channels(const Call& call, const ConvRuns::Copy& copy, Index channels, DType working) {
  RunsArguments args{.runs = call.workspace + copy.offset,
                     .source = copy.source.data(),
                     .count = static_cast<unsigned>(copy.runs),
                     .channels = static_cast<int>(channels)};
  std::ranges::copy(copy.strides, args.strides);
  std::ranges::copy(copy.extents, args.extents);
  launch(call, program("conv.cu", "gather_channels", copy.source.dtype(), working),
         Grid::covering(copy.runs), args);
}

void add_conv_rows(Table& table) {
  for (const char* op : ops::kConvolutions) {
    const Kernel direct{
        .op = op,
        .backend = Backend::cuda,
        .name = "direct",
        .guarantee = kExacting,
        .layouts = Layouts::strided,
        .efficiency = {0.05, 0.4},
        .supports = [](const Call& call) { return gpu::positions_overflow(ConvCall(call)); },
        .run = run_direct};
    add_rows(table, direct);
    add_rows(table, product_row(direct, false),
             [](const Signature& dtypes) { return dtypes[0] != DType::f64; });
    add_rows(table, product_row(direct, true),
             [](const Signature& dtypes) { return is_half(dtypes[0]); });
  }
  add_cudnn_rows(table);
}

}  // namespace stoker::cuda
