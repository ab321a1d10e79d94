// Shaders on tile.glsl and tile_cooperative.glsl, as products and convolutions share them.
#pragma once

#include "backends/gpu/tiles.hpp"
#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {

/// The tile for `products` results [m, n]. Vulkan does not tell how many fill a GPU, and this is
/// right for a large one.
inline gpu::Tile tile_for(const Call& call, Index m, Index n, Index products) {
  return gpu::Tile::choose(call, m, n, products, 128);
}

inline Shader& define_tile(Shader& shader, const gpu::Tile& tile) {
  return shader.define("TILE_ROWS", tile.rows).define("TILE_COLUMNS", tile.columns);
}

/// The device's cooperative matrices of one half type.
class Matrices {
 public:
  Matrices(const Call& call, DType half)
      : adapter_(gpu_of(call).adapter),
        half_(half),
        shape_(half == DType::f16 ? adapter_.f16_matrices : adapter_.bf16_matrices) {}

  [[nodiscard]] Decline declines() const {
    if (!adapter_.f16_matrices) return "the device has no cooperative matrices";
    if (!shape_) return "the device has no bf16 cooperative matrices";
    const int subgroup = adapter_.subgroup_size;
    return subgroup >= 4 && subgroup <= 64 ? nullptr : "it takes subgroups of 4 to 64";
  }

  /// On an H200, four subgroups of 64 x 64 beat eight. Narrow ones lack the registers for that.
  [[nodiscard]] int threads() const {
    return (adapter_.subgroup_size >= 32 ? 4 : 8) * adapter_.subgroup_size;
  }
  [[nodiscard]] Index step() const { return step_; }
  /// Shared memory then holds only the smallest tile.
  void double_step() { step_ *= 2; }

  [[nodiscard]] MatrixShape shape() const { return *shape_; }

  /// All that half_matrices.glsl needs.
  void declare(Shader& shader) const {
    shader.extension("GL_KHR_cooperative_matrix").extension("GL_KHR_memory_scope_semantics");
    shader.extension(half_ == DType::f16 ? "GL_EXT_shader_explicit_arithmetic_types_float16"
                                         : "GL_EXT_bfloat16");
    shader.define("MATRIX_TYPE", half_ == DType::f16 ? "float16_t" : "bfloat16_t");
    shader.define("ROWS", shape_->rows).define("COLUMNS", shape_->columns);
    shader.define("DEPTH", shape_->depth).define("BFLOAT", half_ == DType::bf16);
  }

  /// All that tile_cooperative.glsl needs but the tile.
  void declare(Shader& shader, bool left_along_depth, bool right_along_depth) const {
    declare(shader);
    shader.define("STEP", step());
    shader.define("LEFT_ALONG", left_along_depth).define("RIGHT_ALONG", right_along_depth);
  }

 private:
  const Adapter& adapter_;
  DType half_;
  std::optional<MatrixShape> shape_;
  Index step_ = adapter_.max_shared_bytes >= 48 << 10 ? 64 : 32;
};

}  // namespace stoker::vulkan
