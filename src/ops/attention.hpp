#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "stoker/experimental/call.hpp"
#include "stoker/experimental/sample.hpp"
#include "stoker/ops/attention_backward.hpp"

namespace stoker::ops {

/// The options of attention. In C++ the function's name says how many results it has.
struct AttentionRequest : AttentionOptions {
  bool return_lse = false;
};

/// The operators that `AttentionCall` describes, and that therefore share their kernels.
enum class AttentionForm : std::uint8_t { general, causal, cached, paged };
inline constexpr std::array kAttentionNames{"attention", "causal_attention", "cached_attention",
                                            "paged_attention"};
/// The gradients of the first two.
inline constexpr std::array kAttentionBackwardNames{"attention_backward",
                                                    "causal_attention_backward"};

/// The operands and resolved options of any form of attention, or of its gradient.
struct AttentionCall {
  /// A window or an offset is clamped to this, so that sums of them cannot overflow.
  static constexpr std::int64_t kUnbounded = std::int64_t{1} << 60;

  explicit AttentionCall(const experimental::Call& call);

  [[nodiscard]] bool is_paged() const { return form == AttentionForm::paged; }
  [[nodiscard]] bool is_token_major() const {
    return form == AttentionForm::causal || form == AttentionForm::cached;
  }
  /// Of q or the output, seen as [B, H, S, D].
  [[nodiscard]] Dims query_strides(const Tensor& rows) const;
  /// Of k or v, likewise. Pages are seen as [pages, H, P, D].
  [[nodiscard]] Dims cache_strides(const Tensor& cache) const;
  /// Over [B, Hq, Sq, Sk]. Zeros without a mask.
  [[nodiscard]] Dims mask_strides() const;

  bool is_backward;
  AttentionForm form;
  const Tensor& q;
  const Tensor& k;
  const Tensor& v;
  // Each of these may be undefined.
  const Tensor& g;        ///< The first input of a gradient.
  const Tensor& y;        ///< The forward's output, as an input of its gradient.
  const Tensor& slopes;   ///< f32 or q's dtype.
  const Tensor& mask;     ///< bool, u8 or any float; not yet broadcast.
  const Tensor& kv_lens;  ///< Indices [1] or [B] that replace `kv_len`.
  const Tensor& q_lens;   ///< Indices [B], each in [0, Sq], that replace `queries`.
  const Tensor& table;    ///< Indices [B, T] of pages.
  const Tensor& lse;      ///< The second output, or the input that comes with `y`.

  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t queries = 0;
  /// Sk, or the slots of T pages. A length outside [0, capacity] in `kv_lens` is out_of_range.
  std::int64_t capacity = 0;
  std::int64_t depth = 0;
  std::int64_t value_depth = 0;
  std::int64_t pages = 0;
  std::int64_t page_size = 0;

  double scale = 0;
  double softcap = 0;  ///< 0 if off.
  std::int64_t kv_len = 0;
  std::optional<std::int64_t> q_offset;  ///< The live keys minus the live queries if absent.
  /// Position p sees the live keys from p - left to p + right. `causal` makes right 0.
  std::int64_t left = kUnbounded;
  std::int64_t right = kUnbounded;

 private:
  void read_shapes();
  void read_options(const experimental::Call& call);
};

void attention_reference(AttentionForm form, std::span<const experimental::Array> inputs,
                         const void* options, std::span<experimental::Array> outputs);
void attention_backward_reference(AttentionForm form, std::span<const experimental::Array> inputs,
                                  const void* options, std::span<experimental::Array> outputs);

/// The record of the gradient of the general or the causal form, from that form's own.
experimental::Operator attention_backward_record(const experimental::Operator& forward);

/// The operands of rope, or of its gradient.
struct RopeCall {
  explicit RopeCall(const experimental::Call& call)
      : is_backward(call.inputs.size() > 4),
        x(call.input(0)),
        cos(call.input(is_backward ? 2 : 1)),
        sin(call.input(is_backward ? 3 : 2)),
        positions(*call.inputs.back()),
        interleaved(is_backward ? call.options<RopeBackwardOptions>().interleaved
                                : call.options<RopeOptions>().interleaved) {}

  /// That have positions of their own.
  [[nodiscard]] std::int64_t sequences() const {
    return positions.rank() == 2 ? positions.shape()[0] : 1;
  }

  /// The gradient turns `g` back: each element takes its partner's sine, negated.
  bool is_backward;
  const Tensor& x;  ///< Or `g`.
  const Tensor& cos;
  const Tensor& sin;
  /// Indices [S] or [B, S], or undefined. One that is no row of the tables is out_of_range.
  const Tensor& positions;
  bool interleaved;
};

}  // namespace stoker::ops
