#include "backends/gpu/attention.hpp"
#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {
namespace {

void run_rope(const Call& call) {
  const ops::RopeCall rope(call);
  const Tensor& y = call.output();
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
  shader.integer("interleaved", rope.interleaved ? 1 : 0).cover(rows.count() * row_items);
}

}  // namespace

void add_rope_rows(Table& table) {
  add_rows(table, {.op = "rope",
                   .backend = Backend::vulkan,
                   .name = "thread_per_pair",
                   .guarantee = kExacting,
                   .layouts = Layouts::rows,
                   .efficiency = {0.5, 0.6},
                   .supports = needs_f64,
                   .run = run_rope});
}

}  // namespace stoker::vulkan
