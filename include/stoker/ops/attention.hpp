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

struct AttentionResult {
  Tensor y;
  /// f32 [B, Hq, Sq]: the log-sum-exp of each row's visible scores, which is -inf if it has none.
  Tensor lse;
};

/// `attention` with `return_lse`.
AttentionResult attention_with_lse(const Tensor& q, const Tensor& k, const Tensor& v,
                                   const AttentionOptions& options = {},
                                   const Contract& contract = {});
void attention_with_lse_into(const AttentionResult& out, const Tensor& q, const Tensor& k,
                             const Tensor& v, const AttentionOptions& options = {},
                             const Contract& contract = {});

/// Causal attention of `q` [S, Hq, D] over `k` and `v` [S, Hkv, D], giving [S, Hq, D].
Tensor causal_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                        const Contract& contract = {});
void causal_attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                           const Contract& contract = {});

struct CachedAttentionOptions {
  std::optional<std::int64_t> past = {};  ///< Required: the tokens before the new ones.
};

/// The same for the new tokens `q` [Sq, Hq, D], over caches [capacity, Hkv, D] that already hold
/// their keys and values.
Tensor cached_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                        const CachedAttentionOptions& options, const Contract& contract = {});
void cached_attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                           const CachedAttentionOptions& options, const Contract& contract = {});

/// As in `AttentionOptions`.
struct PagedAttentionOptions {
  std::optional<double> scale = {};
  std::optional<double> softcap = {};
  std::optional<std::int64_t> window_left = {};
  Tensor slopes = {};
  /// Indices [B]: how many of a sequence's Sq rows, from the first, are new tokens. The rest give
  /// 0.
  Tensor q_lens = {};
};

/// Causal attention of `q` [B, Hq, Sq, D] over `k` and `v` [pages, P, Hkv, D]. Sequence b has
/// `lens[b]` tokens, the new ones included, and token j is slot j % P of page `table[b, j / P]`.
/// Entries and slots that no query sees may hold anything.
Tensor paged_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& table,
                       const Tensor& lens, const PagedAttentionOptions& options = {},
                       const Contract& contract = {});
void paged_attention_into(const Tensor& out, const Tensor& q, const Tensor& k, const Tensor& v,
                          const Tensor& table, const Tensor& lens,
                          const PagedAttentionOptions& options = {}, const Contract& contract = {});

}  // namespace stoker
