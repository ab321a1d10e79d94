#include "backends/vulkan/matvec_strips.hpp"

#include <algorithm>
#include <bit>

namespace stoker::vulkan {
namespace {

/// More of them repay the tiles of gemm_cooperative.comp.
constexpr Index kMostTokens = 32;

}  // namespace

StripMatvec::StripMatvec(const Call& call, Index reserved_bytes)
    : call_(call),
      p_(call),
      matrices_(call, p_.b.dtype()),
      tokens_(element_count(p_.batch) * p_.m),
      reserved_bytes_(reserved_bytes) {}

// Small workgroups take turns on a core: one multiplies while the others wait for memory. A norm's
// team has up to 256 threads.
int StripMatvec::threads() const { return tokens_ == 1 && has_many_strips() ? 128 : 256; }

Index StripMatvec::chunk() const {
  const MatrixShape shape = matrices_.shape();
  const Index room = gpu_of(call_).adapter.max_shared_bytes - reserved_bytes_ -
                     Index{4} * shape.rows * shape.columns;
  // Each thread brings from one to eight runs of eight, but a norm leaves registers for only four.
  const Index least = 8 * threads() / shape.columns;
  const Index runs = reserved_bytes_ == 0 ? 8 : 4;
  // CALL_EACH reaches 64.
  const Index most = std::min(8 * runs * threads() / std::max<Index>(shape.columns, together()),
                              Index{64} * shape.depth);
  const auto whole = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(p_.k)));
  for (Index depth = std::min(most, std::max(whole, least)); depth >= least; depth /= 2) {
    if (2 * (depth + 8) * (shape.columns + together()) <= room) return depth;
  }
  return 0;
}

bool StripMatvec::suits() const {
  if (!is_half(p_.b.dtype()) || p_.a.dtype() != p_.b.dtype() || matrices_.declines()) return false;
  const bool plain = !p_.rows.defined() && !p_.options.epilogue.defined();
  const bool in_runs = p_.k > 0 && p_.k % 8 == 0 && gpu::aligned(p_.a.data(), 16);
  // A thread writes two results.
  const bool held = together() * matrices_.shape().columns <= Index{2} * threads();
  return plain && in_runs && held && tokens_ <= kMostTokens && chunk() > 0;
}

Shader StripMatvec::shader(bool may_flush) const {
  Shader shader(call_, "matvec_strips.comp", {.threads = threads(), .may_flush = may_flush});
  matrices_.declare(shader);
  shader.define("TOKENS", together()).define("CHUNK", chunk()).setting("DEPTH_IN_ALL", p_.k);
  shader.reads("WEIGHTS", p_.b).index("row_stride", gpu::matrix_strides(p_.b).column);
  if (p_.bias.defined()) shader.reads("BIAS_ROW", p_.bias).index("bias_stride", 1);
  shader.reads("X", p_.a).writes("Y", call_.output());
  shader.integer("weight_rows", p_.n).integer("tokens", tokens_);
  return shader;
}

Index StripMatvec::workgroups() const {
  return ceil_div(p_.n, matrices_.shape().columns) * ceil_div(tokens_, together());
}

}  // namespace stoker::vulkan
