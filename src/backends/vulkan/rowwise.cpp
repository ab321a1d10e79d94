// The norms, softmax and rope.
#include <algorithm>

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"
#include "ops/attention.hpp"
#include "ops/norm.hpp"

namespace stoker::vulkan {
namespace {

/// By the width alone, so that a row's bits do not depend on the batch.
ShaderOptions row_options(const Tensor& x, Index width, bool aligned) {
  return {width <= 1024 ? 64 : 256, x.dtype() == DType::f64, !aligned};
}

void run_norm(const Call& call, const ops::NormCall& norm) {
  const Tensor& x = norm.x;
  const Tensor& y = call.output();
  const bool adds = norm.residual.defined();
  const Tensor& sum = adds ? call.output(1) : y;
  const bool aligned =
      std::ranges::all_of(std::array{&x, &y, &sum, &norm.residual, &norm.weight, &norm.bias},
                          [](const Tensor* operand) { return in_runs_of_four(*operand); });
  const LoopNest rows = LoopNest::lines(x.rank() - 1, {&y, &x, &sum, adds ? &norm.residual : &x});
  Shader shader(call, "norm.comp", row_options(x, x.shape()[-1], aligned));
  shader.define("REDUCES", true).define("ALIGNED", aligned).define("CENTRED", norm.centred);
  shader.writes("Y", y).reads("X", x).reads("WEIGHT", norm.weight).reads("BIAS_ROW", norm.bias);
  if (adds) shader.writes("SUM", sum).reads("RESIDUAL", norm.residual);
  shader.walk(rows).index("width", x.shape()[-1]).real("eps", norm.eps).dispatch(rows.count());
}

void run_softmax(const Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& y = call.output();
  const int axis = resolve_axis(call.options<SoftmaxOptions>().dim, x.shape());
  const bool aligned = axis == x.rank() - 1 && in_runs_of_four(x) && in_runs_of_four(y);
  const LoopNest lines = LoopNest::lines(axis, {&y, &x});
  Shader shader(call, "softmax.comp", row_options(x, x.shape()[axis], aligned));
  shader.define("REDUCES", true)
      .define("ALIGNED", aligned)
      .writes("Y", y)
      .reads("X", x)
      .walk(lines);
  shader.index("width", x.shape()[axis]);
  shader.index("y_step", y.strides()[axis]).index("x_step", x.strides()[axis]);
  shader.dispatch(lines.count());
}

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

void add_rowwise_rows(Table& table) {
  const auto add = [&](const char* op, const char* name, Layouts layouts,
                       std::function<void(const Call&)> run) {
    add_rows(table, {.op = op,
                     .backend = Backend::vulkan,
                     .name = name,
                     .guarantee = kExacting,
                     .layouts = layouts,
                     .efficiency = {0.5, 0.6},
                     .supports = needs_f64,
                     .run = std::move(run)});
  };
  for (const auto& [op, operands] : {std::pair{"rms_norm", &ops::NormCall::rms},
                                     {"add_rms_norm", &ops::NormCall::add_rms},
                                     {"layer_norm", &ops::NormCall::layer}}) {
    add(op, "workgroup_per_row", Layouts::rows,
        [operands](const Call& call) { run_norm(call, operands(call)); });
  }
  add("softmax", "workgroup_per_row", Layouts::strided, run_softmax);
  add("rope", "thread_per_pair", Layouts::rows, run_rope);
}

}  // namespace stoker::vulkan
