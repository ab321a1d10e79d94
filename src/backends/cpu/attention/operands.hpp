// What the attention kernels share: where the rows lie, which keys a query sees, and its biases.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "backends/cpu/line.hpp"
#include "backends/cpu/simd/primitives.hpp"
#include "core/dtypes.hpp"
#include "core/layout.hpp"
#include "ops/attention.hpp"

namespace stoker::cpu {

/// A tensor [B, H, S, D] as lines along D.
class HeadRows {
 public:
  HeadRows() = default;
  explicit HeadRows(const Tensor& tensor) : HeadRows(tensor, tensor.shape(), tensor.strides()) {}
  HeadRows(const Tensor& tensor, const Dims& shape, const Dims& strides)
      : first_{static_cast<std::byte*>(tensor.data()), tensor.dtype(), strides[3]},
        strides_{strides[0], strides[1], strides[2]},
        width_(shape[3]) {}

  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] std::int64_t row_stride() const { return strides_[2]; }
  [[nodiscard]] Line at(std::int64_t batch, std::int64_t head, std::int64_t row) const {
    return first_.shifted(batch * strides_[0] + head * strides_[1] + row * strides_[2]);
  }

  /// `count` rows from `row`, converted into the dense matrix `to`.
  template <class T>
  void copy(std::int64_t batch, std::int64_t head, std::int64_t row, std::int64_t count,
            T* to) const {
    if (first_.stride == 1 && strides_[2] == width_) {
      convert(at(batch, head, row), Line::over(to), count * width_);
      return;
    }
    for (std::int64_t i = 0; i < count; ++i) {
      convert(at(batch, head, row + i), Line::over(to + i * width_), width_);
    }
  }

 private:
  Line first_;
  std::array<std::int64_t, 3> strides_{};
  std::int64_t width_ = 0;
};

/// Keys `begin` to `end - 1`.
struct KeyRange {
  std::int64_t begin;
  std::int64_t end;
};

struct Query {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t row;
  std::int64_t position;
  KeyRange visible;  ///< Before the mask. Neither end falls as the row rises.
};

template <class T>
inline constexpr T kHidden = -std::numeric_limits<T>::infinity();

class AttentionOperands : public ops::AttentionCall {
 public:
  explicit AttentionOperands(const experimental::Call& call)
      : AttentionCall(call),
        q_rows(q),
        k_rows(k),
        v_rows(v),
        out_rows(call.output()),
        group(heads / kv_heads) {
    if (!mask.defined()) return;
    const Dims scores{batch, heads, queries, capacity};
    mask_rows_ = HeadRows(mask, scores, broadcast_strides(mask, scores));
  }

  [[nodiscard]] std::int64_t live_keys(std::int64_t sequence) const {
    if (!kv_lens.defined()) return kv_len;
    const Line length = Line::along(kv_lens, 0).from(kv_lens.numel() == 1 ? 0 : sequence);
    return checked_index(length, capacity + 1, "attention: kv_len");
  }

  [[nodiscard]] Query query(std::int64_t sequence, std::int64_t head, std::int64_t row,
                            std::int64_t live) const {
    const std::int64_t position = row + q_offset.value_or(live - queries);
    const auto clamp = [&](std::int64_t key) { return std::clamp<std::int64_t>(key, 0, live); };
    // An absent window must stay open even for a position that is itself unbounded.
    const KeyRange visible{left == kUnbounded ? 0 : clamp(position - left),
                           right == kUnbounded ? live : clamp(position + right + 1)};
    return {sequence, head, row, position, visible};
  }

  /// Applies the softcap, if there is one, to `count` scores.
  template <class T>
  void cap(T* scores, std::int64_t count) const {
    if (softcap == 0) return;
    const auto limit = static_cast<T>(softcap);
    for (std::int64_t i = 0; i < count; ++i) scores[i] /= limit;
    apply<T>(expr::Primitive::tanh, &scores, scores, count);
    for (std::int64_t i = 0; i < count; ++i) scores[i] *= limit;
  }

  /// Applies ALiBi, if it is on, to a query's scores for `keys`, which lie `stride` apart.
  template <class T>
  void add_slope(const Query& query, KeyRange keys, T* scores, std::int64_t stride) const {
    if (!slopes.defined()) return;
    const T slope = element<T>(Line::along(slopes, 0), query.head);
    for (std::int64_t key = keys.begin; key < keys.end; ++key, scores += stride) {
      *scores -= slope * static_cast<T>(std::abs(query.position - key));
    }
  }

  /// Likewise for the mask, which is read into `buffer`.
  template <class T>
  void add_mask(const Query& query, KeyRange keys, T* scores, std::int64_t stride,
                T* buffer) const {
    if (!mask.defined()) return;
    const std::int64_t count = keys.end - keys.begin;
    const T* entries =
        read(mask_rows_.at(query.batch, query.head, query.row).from(keys.begin), count, buffer);
    const bool is_bias = is_float(mask.dtype());
    const T hides = is_bias ? kHidden<T> : 0;
    for (std::int64_t i = 0; i < count; ++i, scores += stride) {
      *scores = entries[i] == hides ? kHidden<T> : *scores + (is_bias ? entries[i] : 0);
    }
  }

  HeadRows q_rows;
  HeadRows k_rows;
  HeadRows v_rows;
  HeadRows out_rows;
  std::int64_t group;  ///< The query heads that share a key head.

 private:
  HeadRows mask_rows_;
};

}  // namespace stoker::cpu
