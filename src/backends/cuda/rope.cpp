#include "backends/cuda/families.hpp"
#include "backends/cuda/launch.hpp"
#include "backends/gpu/attention.hpp"

namespace stoker::cuda {
namespace {

void run(const Call& call) {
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
                     .fault = device_of(call).fault(),
                     .rows = walk_of<3>(nest)};
  args.positions.stride = 1;  // The walk gives whole offsets.
  if (args.row_items == 0) return;
  launch(call, program("rope.cu", "rope", x.dtype(), rope.cos.dtype()),
         Grid::covering(nest.count() * args.row_items), args);
}

}  // namespace

void add_rope_rows(Table& table) {
  add_rows(table, {.op = "rope",
                   .backend = Backend::cuda,
                   .name = "thread_per_pair",
                   .guarantee = kExacting,
                   .layouts = Layouts::rows,
                   .efficiency = {0.5, 0.5},
                   .run = run});
}

}  // namespace stoker::cuda
