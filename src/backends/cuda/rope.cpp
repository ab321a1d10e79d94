#include <algorithm>

#include "backends/cuda/elementwise.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/launch.hpp"
#include "backends/gpu/attention.hpp"

namespace stoker::cuda {
namespace {

/// The pairs that a thread turns: 16 bytes' worth where every operand comes in such runs.
Index run_length(const ops::RopeCall& rope, const Tensor& y) {
  const auto run = static_cast<Index>(16 / size_of(y.dtype()));
  const bool whole = rope.cos.shape()[1] % (2 * run) == 0 && y.shape()[-1] % run == 0;
  const auto in_runs = [&](const Tensor* operand) {
    return rows_aligned(*operand, std::min<Index>(run * size_of(operand->dtype()), 16));
  };
  const std::array operands{&y, &rope.x, &rope.cos, &rope.sin};
  return whole && std::ranges::all_of(operands, in_runs) ? run : 1;
}

void rotate(const Call& call) {
  const ops::RopeCall rope(call);
  const Tensor& x = rope.x;
  const Tensor& y = call.output();
  const LoopNest nest = gpu::rope_rows(rope, y);
  const Index rotated = rope.cos.shape()[1];
  const Index passed = same_view(x, y) ? 0 : x.shape()[-1] - rotated;
  const Index run = run_length(rope, y);
  RopeArguments args{.y = y.data(),
                     .x = x.data(),
                     .cos = rope.cos.data(),
                     .sin = rope.sin.data(),
                     .positions = scalars_of(rope.positions),
                     .cos_stride = rope.cos.strides()[0],
                     .sin_stride = rope.sin.strides()[0],
                     .table_rows = rope.cos.shape()[0],
                     .rotated = rotated,
                     .row_items = (rotated / 2 + passed) / run,
                     .backward = rope.is_backward,
                     .fault = device_of(call).fault(),
                     .rows = walk_of<3>(nest)};
  args.positions.stride = 1;  // The walk gives whole offsets.
  // In memory's order, so that a token's heads share their reading of the tables.
  std::ranges::sort(std::span(args.rows.axes, args.rows.rank), {},
                    [](const auto& axis) { return std::abs(axis.strides[0]); });
  if (nest.count() * args.row_items == 0) return;
  launch(call, program("rope.cu", "rope", x.dtype(), rope.cos.dtype(), run, rope.interleaved),
         Grid::covering(nest.count() * args.row_items), args);
}

void sum_tables(const Call& call) {
  const ops::RopeCall rope(call);
  const gpu::RopeTokens tokens(call);
  launch(call, program("rope.cu", "rope_tables", rope.x.dtype(), rope.cos.dtype()),
         Grid::covering(rope.cos.numel() / 2),
         RopeTableArguments{
             .sums = call.workspace,
             .g = call.input(0).data(),
             .x = call.input(1).data(),
             .positions = {rope.positions.data(), 1, static_cast<Type>(rope.positions.dtype())},
             .sequence_stride = tokens.sequence_stride,
             .sequences = tokens.sequences,
             .heads = tokens.heads,
             .steps = tokens.steps,
             .table_rows = rope.cos.shape()[0],
             .pairs = rope.cos.shape()[1] / 2,
             .interleaved = rope.interleaved,
             .rows = walk_of<2>(tokens.rows)});
}

void run_backward(const Call& call) {
  const bool with_tables = gpu::rope_table_bytes(call) != 0;
  if (with_tables) sum_tables(call);
  rotate(call);
  for (std::size_t i = 1; with_tables && i < 3; ++i) {
    launch_cast(call, call.output(i), gpu::summed_rope_table(call, i));
  }
}

}  // namespace

void add_rope_rows(Table& table) {
  experimental::Kernel row{.op = "rope",
                           .backend = Backend::cuda,
                           .name = "pairs",
                           .guarantee = kExacting,
                           .layouts = Layouts::rows,
                           .efficiency = {0.5, 0.8},
                           .run = rotate};
  add_rows(table, row);
  row.op = "rope_backward";
  row.workspace = gpu::rope_table_bytes;
  row.run = run_backward;
  add_rows(table, row);
}

}  // namespace stoker::cuda
