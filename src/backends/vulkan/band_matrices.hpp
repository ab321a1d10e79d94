// The cooperative matrices of attention and its gradients.
#pragma once

#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {

class BandMatrices {
 public:
  BandMatrices(const Adapter& adapter, DType half)
      : adapter_(adapter),
        half_(half),
        offered_(half == DType::f16 ? adapter.f16_matrices : adapter.bf16_matrices) {}

  [[nodiscard]] bool offered() const { return offered_.has_value(); }
  /// The usual one if none is offered, so that a call can be sized before it is declined.
  [[nodiscard]] MatrixShape shape() const { return offered_.value_or(MatrixShape{16, 16, 16}); }

  /// Adds what band_matrices.glsl needs, and SAME_LAYOUT.
  void declare(Shader& shader) const {
    shader.extension("GL_KHR_cooperative_matrix").extension("GL_KHR_memory_scope_semantics");
    shader.extension("GL_EXT_shader_explicit_arithmetic_types_float16");
    if (half_ == DType::bf16) shader.extension("GL_EXT_bfloat16");
    shader.define("HOLDS_BF16", half_ == DType::bf16);
    shader.define("SAME_LAYOUT", adapter_.info.description.starts_with("NVIDIA"));
    shader.define("BAND", shape().rows).define("SIDE", shape().columns).meets_in_subgroups();
  }

 private:
  const Adapter& adapter_;
  DType half_;
  const std::optional<MatrixShape>& offered_;
};

}  // namespace stoker::vulkan
