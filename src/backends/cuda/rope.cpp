#include "backends/cuda/elementwise.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/launch.hpp"
#include "backends/gpu/attention.hpp"

namespace stoker::cuda {
namespace {

void rotate(const Call& call) {
  const ops::RopeCall rope(call);
  const Tensor& x = rope.x;
  const Tensor& y = call.output();
  const LoopNest nest = gpu::rope_rows(rope, y);
  const Index rotated = rope.cos.shape()[1];
  const Index passed = same_view(x, y) ? 0 : x.shape()[-1] - rotated;
  RopeArguments args{.y = y.data(),
                     .x = x.data(),
                     .cos = rope.cos.data(),
                     .sin = rope.sin.data(),
                     .positions = scalars_of(rope.positions),
                     .cos_stride = rope.cos.strides()[0],
                     .sin_stride = rope.sin.strides()[0],
                     .table_rows = rope.cos.shape()[0],
                     .rotated = rotated,
                     .row_items = rotated / 2 + passed,
                     .interleaved = rope.interleaved,
                     .backward = rope.is_backward,
                     .fault = device_of(call).fault(),
                     .rows = walk_of<3>(nest)};
  args.positions.stride = 1;  // The walk gives whole offsets.
  if (nest.count() * args.row_items == 0) return;
  launch(call, program("rope.cu", "rope", x.dtype(), rope.cos.dtype()),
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
                           .name = "thread_per_pair",
                           .guarantee = kExacting,
                           .layouts = Layouts::rows,
                           .efficiency = {0.5, 0.5},
                           .run = rotate};
  add_rows(table, row);
  row.op = "rope_backward";
  row.workspace = gpu::rope_table_bytes;
  row.run = run_backward;
  add_rows(table, row);
}

}  // namespace stoker::cuda
