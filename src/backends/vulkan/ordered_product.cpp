// matmul_quant of a packed weight, by two shaders that give the same bits, one for a few tokens and
// one for many. Under `batch_invariant` size may not choose the row, so this one has to suit them
// all.
#include <algorithm>

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/matvec.hpp"
#include "backends/vulkan/tiles.hpp"
#include "ops/quant.hpp"

namespace stoker::vulkan {
namespace {

/// Those that matvec.comp takes in one pass over the weight.
constexpr Index kFewTokens = 4;

Decline supports(const Call& call) {
  if (!gpu_of(call).adapter.i8_matrices) return "the device has no cooperative matrices of bytes";
  if (gpu_of(call).adapter.subgroup_size > 64) return "it takes subgroups of up to 64";
  return Matvec(call, true).declines();
}

/// How gemm_int8.comp cuts a call.
class ManyTokens {
 public:
  explicit ManyTokens(const Call& call)
      : call_(call), p_(call), adapter_(gpu_of(call).adapter), layout_(ops::layout_of(p_.format)) {
    // Small subgroups have few registers, and two parts take twice the shared memory.
    if (adapter_.subgroup_size < 32) tile_ = {32, 32};
    if (layout_.group < 32 || adapter_.max_shared_bytes < 48 << 10) stage_ = 2;
    // Each thread brings at least half a group of a token.
    const int fewest_rows = std::max(32, threads() / (2 * stage_));
    while (tile_.rows > fewest_rows && tile_.rows / 2 >= p_.m) tile_.rows /= 2;
  }

  [[nodiscard]] std::size_t workspace() const { return code_bytes() + 4 * factor_count(); }

  void run() const {
    Shader rounding(call_, "round_activations.comp");
    bind(rounding).define("ALIGNED", true).reads("X", p_.x);
    rounding.writes("CODES", codes()).writes("FACTORS", factors());
    rounding.cover(4 * p_.m * stages() * stage_);

    const MatrixShape shape = *adapter_.i8_matrices;
    Shader shader(call_, "gemm_int8.comp", {.threads = threads()});
    shader.extension("GL_KHR_cooperative_matrix").extension("GL_KHR_memory_scope_semantics");
    shader.extension("GL_EXT_shader_explicit_arithmetic_types_int8").meets_in_subgroups();
    shader.define("ROWS", shape.rows).define("COLUMNS", shape.columns).define("DEPTH", shape.depth);
    shader.define("SUBGROUPS_DOWN", 2).define("WHOLE_STAGES", p_.k / 32 % stage_ == 0);
    bind(shader).define("ALIGNED", in_runs_of_four(call_.output())).writes("Y", call_.output());
    shader.reads("CODES", codes()).reads("FACTORS", factors()).dispatch(tile_.count(p_.m, p_.n));
  }

 private:
  [[nodiscard]] int threads() const { return 4 * adapter_.subgroup_size; }
  [[nodiscard]] Index stages() const { return ceil_div(p_.k / 32, stage_); }
  [[nodiscard]] Index groups() const { return round_up(p_.m, tile_.rows) * stages() * stage_; }
  [[nodiscard]] Index code_bytes() const { return 32 * groups(); }
  [[nodiscard]] Index factor_count() const {
    return groups() * (1 + (layout_.affine ? 32 / layout_.group : 0));
  }
  [[nodiscard]] Tensor codes() const { return workspace_at(call_, 0, DType::u8, {code_bytes()}); }
  [[nodiscard]] Tensor factors() const {
    return workspace_at(call_, code_bytes(), DType::f32, {factor_count()});
  }

  /// Adds what staged_tokens.glsl needs, but for the workspace.
  Shader& bind(Shader& shader) const {
    define_tile(shader, tile_).define("STAGE", stage_);
    shader.define("INTEGER_DOT", adapter_.has_integer_dot).reads_quantised(p_.w, p_.format);
    return shader.integer("tokens", p_.m).integer("stages", stages());
  }

  const Call& call_;
  ops::QuantMatmulCall p_;
  const Adapter& adapter_;
  const quant::Layout& layout_;
  gpu::Tile tile_{128, 64};
  int stage_ = 4;  ///< In groups.
};

bool has_many_tokens(const Call& call) { return ops::QuantMatmulCall(call).m > kFewTokens; }

std::size_t workspace(const Call& call) {
  return has_many_tokens(call) ? ManyTokens(call).workspace() : 0;
}

void run(const Call& call) {
  if (has_many_tokens(call)) {
    ManyTokens(call).run();
    return;
  }
  const Matvec matvec(call, true);
  matvec.shader().dispatch(matvec.workgroups());
}

}  // namespace

void add_ordered_product_rows(Table& table) {
  add_rows(table, {.op = "matmul_quant",
                   .backend = Backend::vulkan,
                   .name = "ordered_int8_packed",
                   .guarantee = experimental::Guarantee{.batch_invariant = true,
                                                        .error = {.rounds_activations = true}},
                   .packed = true,
                   .efficiency = {2, 0.05},
                   .supports = supports,
                   .workspace = workspace,
                   .run = run});
}

}  // namespace stoker::vulkan
