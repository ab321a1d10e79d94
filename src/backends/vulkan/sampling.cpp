#include "ops/sampling.hpp"

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {
namespace {

void run_topk(const Call& call) {
  const auto& [k, dim] = call.options<TopkOptions>();
  const Tensor& indices = call.output(1);
  const int axis = resolve_axis(dim, indices.shape());
  const Tensor& x = call.input(0);
  Shader shader(call, "topk.comp", {.any_dtypes = true});
  shader.reads("X", x).writes("INDICES", indices).walk(LoopNest::lines(axis, {&x, &indices}));
  shader.index("width", x.shape()[axis]).index("x_step", x.strides()[axis]);
  shader.writes("VALUES", call.output(0));
  shader.writes("KEPT", workspace_at(call, 0, DType::i64, {indices.numel(), 2}));
  shader.index("k", k).index("result_step", indices.strides()[axis]).dispatch(indices.numel() / k);
}

void run_sample(const Call& call) {
  const ops::SampleCall draw(call);
  Shader shader(call, "sample.comp", {.in_f64 = draw.logits.dtype() == DType::f64});
  shader.writes("TOKENS", call.output()).reads("X", draw.logits).reads("UNIFORMS", draw.uniform);
  shader.reads("TEMPERATURES", draw.temperature.per_row).reads("TOP_KS", draw.top_k.per_row);
  shader.reads("TOP_PS", draw.top_p.per_row).may_report(gpu::Fault::sample);
  shader.index("width", draw.logits.shape()[1]).index("x_step", 1).index("top_k", draw.top_k.value);
  shader.real("temperature", draw.temperature.value).real("top_p", draw.top_p.value);
  shader.dispatch(call.output().numel());
}

}  // namespace

void add_sampling_rows(Table& table) {
  const auto row = [](const char* op, void (*run)(const Call&)) {
    return experimental::Kernel{.op = op,
                                .backend = Backend::vulkan,
                                .name = "workgroup_per_line",
                                .guarantee = kExacting,
                                .efficiency = {0.5, 0.2},
                                .run = run};
  };

  experimental::Kernel topk = row("topk", run_topk);
  topk.workspace = [](const Call& call) { return 2 * byte_count(call.output(1)); };
  add_rows(table, topk);

  experimental::Kernel sample = row("sample", run_sample);
  sample.supports = needs_f64;
  add_rows(table, sample);
}

}  // namespace stoker::vulkan
