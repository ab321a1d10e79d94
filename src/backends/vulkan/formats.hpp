#pragma once

#include <string>

#include "backends/vulkan/shader.hpp"

namespace stoker::vulkan {

/// A format's `Layout` in GLSL, which formats.glsl takes as FORMAT.
const std::string& layout_source(Format format);

/// Adds what nf4.glsl needs, from a call that takes NF4.
Shader& bind_nf4_scales(Shader& shader, const Call& call, bool written = false);

void quantize_nf4(const Call& call);
/// For dequantize, or with `ids` for embedding, where the codes do not come in groups.
void decode_nf4_bytes(const Call& call, const Tensor& ids);

}  // namespace stoker::vulkan
