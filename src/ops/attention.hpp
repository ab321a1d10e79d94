#pragma once

#include <cstdint>
#include <optional>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/attention.hpp"

namespace stoker::ops {

/// The operands and resolved options of attention.
struct AttentionCall {
  /// A window or an offset is clamped to this, so that sums of them cannot overflow.
  static constexpr std::int64_t kUnbounded = std::int64_t{1} << 60;

  explicit AttentionCall(const experimental::Call& call);

  const Tensor& q;
  const Tensor& k;
  const Tensor& v;
  const Tensor& slopes;   ///< f32 or q's dtype, or undefined.
  const Tensor& mask;     ///< bool, u8 or any float; not yet broadcast; or undefined.
  const Tensor& kv_lens;  ///< Indices [1] or [B] that replace `kv_len`, or undefined.

  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t queries = 0;
  std::int64_t capacity = 0;  ///< Sk. A length outside [0, Sk] in `kv_lens` is out_of_range.
  std::int64_t depth = 0;
  std::int64_t value_depth = 0;

  double scale = 0;
  double softcap = 0;  ///< 0 if off.
  std::int64_t kv_len = 0;
  std::optional<std::int64_t> q_offset;  ///< The live length minus `queries` if absent.
  /// Position p sees the live keys from p - left to p + right. `causal` makes right 0.
  std::int64_t left = kUnbounded;
  std::int64_t right = kUnbounded;
};

/// The operands of rope.
struct RopeCall {
  explicit RopeCall(const experimental::Call& call)
      : x(call.input(0)),
        cos(call.input(1)),
        sin(call.input(2)),
        positions(call.input(3)),
        interleaved(call.options<RopeOptions>().interleaved) {}

  const Tensor& x;
  const Tensor& cos;
  const Tensor& sin;
  /// Indices [S] or [B, S], or undefined. One that is no row of the tables is out_of_range.
  const Tensor& positions;
  bool interleaved;
};

}  // namespace stoker::ops
