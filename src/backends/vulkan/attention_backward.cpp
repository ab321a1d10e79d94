#include <algorithm>

#include "backends/gpu/attention.hpp"
#include "backends/vulkan/band_matrices.hpp"
#include "backends/vulkan/families.hpp"

namespace stoker::vulkan {
namespace {

using ops::AttentionCall;

/// Shaders count positions in 32 bits, where sums of three such numbers still fit.
constexpr Index kFarthest = Index{1} << 28;

Decline supports_any(const Call& call) {
  const AttentionCall a(call);
  const Index farthest = std::max(
      {a.capacity, gpu::packed_rows(a), a.depth, a.value_depth, std::abs(a.q_offset.value_or(0))});
  return farthest > kFarthest ? "a length or an offset is above 2^28" : needs_f64(call);
}

/// One of the two kernels.
struct Pass {
  bool owns_keys;
  Index tiles;  ///< Of one key head.
  Index threads;
  bool takes_saved;  ///< It uses the forward's results, if they were given.
};

void bind_rows(Shader& shader, const Call& call, const AttentionCall& a, const Pass& pass) {
  const auto strides = [&](const char* name, const Tensor& rows) {
    const Dims all = a.query_strides(rows);
    shader.strides(name, {all.begin(), 3});
  };
  shader.reads("G", a.g).reads("Q", a.q).reads("K", a.k).reads("V", a.v);
  strides("g_strides", a.g);
  strides("q_strides", a.q);
  strides("k_strides", a.k);
  strides("v_strides", a.v);
  const Tensor statistics =
      workspace_at(call, 0, accumulator_of(a.q.dtype()), gpu::statistics_shape(a));
  shader.index("plane", statistics.shape()[2]);
  if (pass.owns_keys) {
    shader.reads("STATISTICS", statistics)
        .writes("DK", call.output(1))
        .writes("DV", call.output(2));
    strides("dk_strides", call.output(1));
    strides("dv_strides", call.output(2));
    return;
  }
  shader.writes("STATISTICS", statistics).writes("DQ", call.output());
  strides("dq_strides", call.output());
  if (!pass.takes_saved || !a.y.defined()) return;
  shader.reads("Y", a.y).reads("SAVED_LSE", a.lse).strides("lse_strides", a.lse.strides());
  strides("y_strides", a.y);
}

/// With all that attention_backward.glsl needs.
Shader gradient_shader(const Call& call, std::string_view file, const Pass& pass) {
  const AttentionCall a(call);
  const bool in_f64 = a.q.dtype() == DType::f64;
  // A software driver gains more by compiling less than it loses on the general path.
  const bool aligned =
      !in_f64 && !gpu_of(call).adapter.info.software && gpu::gradients_aligned(call, 4);
  Shader shader(
      call, file,
      {.threads = static_cast<int>(pass.threads), .in_f64 = in_f64, .any_dtypes = !aligned});
  shader.define("OWNS_KEYS", pass.owns_keys).define("ALIGNED", aligned);
  shader.define("SOFTCAP", a.softcap > 0).define("OFFSET_GIVEN", "args.offset_given");
  bind_rows(shader, call, a, pass);
  shader.reads("SLOPES", a.slopes).reads("MASK", a.mask).reads("LENGTHS", a.kv_lens);
  if (a.mask.defined()) shader.strides("mask_strides", a.mask_strides());
  if (a.kv_lens.defined()) {
    shader.may_report(gpu::fault_of(a)).integer("lengths_stride", a.kv_lens.numel() > 1 ? 1 : 0);
  }
  for (const auto& [name, value] : {std::pair{"line_tiles", pass.tiles},
                                    {"tiles", 1},
                                    {"kv_heads", a.kv_heads},
                                    {"queries", a.queries},
                                    {"capacity", a.capacity},
                                    {"kv_len", a.kv_len},
                                    {"q_offset", a.q_offset.value_or(0)},
                                    {"offset_given", a.q_offset ? 1 : 0},
                                    {"left", std::min(a.left, 4 * kFarthest)},
                                    {"right", std::min(a.right, 4 * kFarthest)}}) {
    shader.integer(name, value);
  }
  shader.setting("GROUP", a.heads / a.kv_heads);
  shader.setting("KEY_SIZE", a.depth).setting("VALUE_SIZE", a.value_depth);
  shader.real("scale", a.scale).real("softcap", a.softcap);
  return shader;
}

std::size_t workspace(const Call& call) {
  const AttentionCall a(call);
  const Index tiles =
      std::max(gpu::GradientTiling(a, false).workgroups, gpu::GradientTiling(a, true).workgroups);
  return gpu::statistics_bytes(call) + sizeof(std::uint32_t) * tiles;
}

/// For each workgroup, whether the matrix units' results must be made again.
Tensor spoilt_flags(const Call& call, const gpu::GradientTiling& cut) {
  const auto offset = static_cast<Index>(gpu::statistics_bytes(call));
  return workspace_at(call, offset, DType::u32, {cut.workgroups});
}

void dispatch_tiled(const Call& call, bool owns_keys, bool repairs) {
  const AttentionCall a(call);
  const gpu::GradientTiling cut(a, owns_keys);
  if (cut.workgroups == 0) return;
  // A y in halves has been rounded, and an lse in f32 is too coarse for f64.
  const Pass pass{owns_keys, cut.tiles, cut.side * cut.side, a.q.dtype() == DType::f32};
  Shader shader = gradient_shader(call, "attention_backward.comp", pass);
  shader.define("SIDE", cut.side).define("BLOCKS", cut.blocks).integer("parts", cut.parts);
  shader.reads("SPOILT", spoilt_flags(call, cut)).integer("repairs", repairs ? 1 : 0);
  shader.dispatch(cut.workgroups);
}

void run_tiled(const Call& call) {
  for (const bool owns_keys : {false, true}) dispatch_tiled(call, owns_keys, false);
}

/// attention_backward_cooperative.comp, whose tiles are those of the plain shader.
class Cooperative {
 public:
  explicit Cooperative(const Call& call)
      : call_(call),
        a_(call),
        adapter_(gpu_of(call).adapter),
        matrices_(adapter_, a_.k.dtype()),
        shape_(matrices_.shape()),
        threads_(64 / shape_.rows * adapter_.subgroup_size) {}

  [[nodiscard]] Decline declines() const {
    if (!matrices_.offered()) return "the device has no cooperative matrices of this dtype";
    if (shape_.columns != shape_.depth || 16 % shape_.rows != 0 || 16 % shape_.columns != 0 ||
        threads_ < 64 || threads_ > 256) {
      return "the device's cooperative matrices have another shape";
    }
    if (std::max(a_.depth, a_.value_depth) > 128) return "the head size is above 128";
    return gpu::gradients_aligned(call_, 8) ? supports_any(call_)
                                            : "rows are not aligned to 16 bytes";
  }

  void run() const {
    for (const bool owns_keys : {false, true}) {
      // Only the plain shader finds the statistics by itself.
      const bool on_matrices = owns_keys || a_.y.defined();
      if (on_matrices) dispatch(owns_keys);
      dispatch_tiled(call_, owns_keys, on_matrices);
    }
  }

 private:
  void dispatch(bool owns_keys) const {
    const gpu::GradientTiling cut(a_, owns_keys);
    if (cut.workgroups == 0) return;
    Shader shader = gradient_shader(call_, "attention_backward_cooperative.comp",
                                    {owns_keys, cut.tiles, threads_, true});
    matrices_.declare(shader);
    shader.define("BIASED", gpu::is_biased(a_));
    shader.define("WIDTH", std::max(a_.depth, a_.value_depth) > 64 ? 128 : 64);
    shader.writes("SPOILT", spoilt_flags(call_, cut)).dispatch(cut.workgroups);
  }

  const Call& call_;
  AttentionCall a_;
  const Adapter& adapter_;
  BandMatrices matrices_;
  MatrixShape shape_;
  int threads_;
};

}  // namespace

void add_attention_backward_rows(Table& table) {
  for (const char* op : ops::kAttentionBackwardNames) {
    experimental::Kernel row{.op = op,
                             .backend = Backend::vulkan,
                             .name = "tiled",
                             .guarantee = kExacting,
                             .layouts = Layouts::rows,
                             .efficiency = {0.2, 0.1},
                             .supports = supports_any,
                             .workspace = workspace,
                             .run = run_tiled};
    add_rows(table, row);
    row.name = "cooperative";
    row.guarantee = experimental::Guarantee{};
    row.efficiency = {2, 0.5};
    row.supports = [](const Call& call) { return Cooperative(call).declines(); };
    row.run = [](const Call& call) { Cooperative(call).run(); };
    add_rows(table, row, [](const Signature& t) { return is_half(t[0]) && is_half(t[1]); });
  }
}

}  // namespace stoker::vulkan
