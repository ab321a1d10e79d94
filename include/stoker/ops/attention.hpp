#pragma once

#include <cstdint>
#include <optional>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

struct RopeOptions {
  /// Pairs element 2k with 2k + 1, where by default i is paired with i + R/2.
  bool interleaved = false;
  /// Indices [S], or [B, S] with B being x's first axis, that pick the tables' rows.
  Tensor positions = {};
};

/// Rotates the first R elements of each row of `x` [..., S, D] by `cos` and `sin` [S, R], which
/// hold one entry an element, in x's dtype or f32. `out` may be `x`.
Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin, const RopeOptions& options = {},
            const Contract& contract = {});
void rope_into(const Tensor& out, const Tensor& x, const Tensor& cos, const Tensor& sin,
               const RopeOptions& options = {}, const Contract& contract = {});

/// Query row i stands at position p = i + q_offset. It sees the keys below `kv_len` that `causal`,
/// the windows and the mask leave visible; a row that sees none gives 0.
struct AttentionOptions {
  std::optional<double> scale = {};  ///< 1/sqrt(D) if absent.
  bool causal = false;
  std::optional<std::int64_t> window_left = {};   ///< Sees no key before p - window_left.
  std::optional<std::int64_t> window_right = {};  ///< Sees no key after p + window_right.
  std::optional<double> softcap = {};             ///< Scores become softcap * tanh(s / softcap).
  /// Sk if absent. As a tensor: indices [1] or [B]. Later keys may be uninitialised.
  ScalarOrTensor<std::int64_t> kv_len = {};
  std::optional<std::int64_t> q_offset = {};  ///< kv_len - Sq if absent.
  Tensor slopes = {};                         ///< ALiBi, [Hq].
  Tensor mask = {};  ///< Broadcast to [B, Hq, Sq, Sk]: bool (true is visible), or a float bias.
};

/// `q` [B, Hq, Sq, D] over `k` [B, Hkv, Sk, D] and `v` [B, Hkv, Sk, Dv], giving [B, Hq, Sq, Dv].
/// Runs of Hq / Hkv query heads share a key head. Queries and cache may mix f32 with a half type.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options = {}, const Contract& contract = {});
void attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                    const AttentionOptions& options = {}, const Contract& contract = {});

}  // namespace stoker
