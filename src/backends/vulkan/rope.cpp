#include "backends/gpu/attention.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {
namespace {

void rotate(const Call& call) {
  const ops::RopeCall rope(call);
  const Tensor& y = call.output();
  if (y.numel() == 0) return;
  const LoopNest rows = gpu::rope_rows(rope, y);
  const Index pairs = rope.cos.shape()[1] / 2;
  const Index row_items = same_view(rope.x, y) ? pairs : y.shape()[-1] - pairs;
  Shader shader(call, "rope.comp", {.in_f64 = y.dtype() == DType::f64});
  shader.writes("Y", y).reads("X", rope.x).reads("COS", rope.cos).reads("SIN", rope.sin);
  shader.reads("POSITIONS", rope.positions).may_report(gpu::Fault::rope).walk(rows);
  shader.index("cos_stride", rope.cos.strides()[0]).index("sin_stride", rope.sin.strides()[0]);
  shader.index("table_rows", rope.cos.shape()[0])
      .index("pairs", pairs)
      .index("row_items", row_items);
  shader.integer("backward", rope.is_backward ? 1 : 0);
  shader.integer("interleaved", rope.interleaved ? 1 : 0).cover(rows.count() * row_items);
}

void sum_tables(const Call& call) {
  const ops::RopeCall rope(call);
  const gpu::RopeTokens tokens(call);
  Shader shader(call, "rope_tables.comp",
                {.in_f64 = rope.x.dtype() == DType::f64, .any_dtypes = true});
  shader.writes("DCOS", gpu::summed_rope_table(call, 1));
  shader.writes("DSIN", gpu::summed_rope_table(call, 2));
  shader.reads("G", call.input(0)).reads("X", call.input(1)).reads("POSITIONS", rope.positions);
  shader.walk(tokens.rows).index("sequences", tokens.sequences).index("heads", tokens.heads);
  shader.index("steps", tokens.steps).index("sequence_stride", tokens.sequence_stride);
  shader.index("table_rows", rope.cos.shape()[0]).index("pairs", rope.cos.shape()[1] / 2);
  shader.integer("interleaved", rope.interleaved ? 1 : 0).cover(rope.cos.numel() / 2);
}

void run_backward(const Call& call) {
  const bool with_tables = gpu::rope_table_bytes(call) != 0;
  if (with_tables) sum_tables(call);
  rotate(call);
  for (std::size_t i = 1; with_tables && i < 3; ++i) {
    dispatch_cast(call, call.output(i), gpu::summed_rope_table(call, i));
  }
}

}  // namespace

void add_rope_rows(Table& table) {
  experimental::Kernel row{.op = "rope",
                           .backend = Backend::vulkan,
                           .name = "thread_per_pair",
                           .guarantee = kExacting,
                           .layouts = Layouts::rows,
                           .efficiency = {0.5, 0.6},
                           .supports = needs_f64,
                           .run = rotate};
  add_rows(table, row);
  row.op = "rope_backward";
  row.workspace = gpu::rope_table_bytes;
  row.run = run_backward;
  add_rows(table, row);
}

}  // namespace stoker::vulkan
