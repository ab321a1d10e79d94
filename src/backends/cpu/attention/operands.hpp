// What the attention kernels share: where the rows lie, which keys a query sees, and its biases.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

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
  HeadRows(const Tensor& tensor, const Dims& strides)
      : first_{static_cast<std::byte*>(tensor.data()), tensor.dtype(), strides[3]},
        strides_{strides[0], strides[1], strides[2]},
        width_(tensor.rank() == 0 ? 1 : tensor.shape()[-1]) {}

  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] std::int64_t head_stride() const { return strides_[1]; }
  [[nodiscard]] std::int64_t row_stride() const { return strides_[2]; }
  [[nodiscard]] Line at(std::int64_t batch, std::int64_t head, std::int64_t row) const {
    return first_.shifted(batch * strides_[0] + head * strides_[1] + row * strides_[2]);
  }

  /// Asks for a row, if it is dense.
  void prefetch(std::int64_t batch, std::int64_t head, std::int64_t row) const {
    const Line line = at(batch, head, row);
    const std::byte* end = line.from(first_.stride == 1 ? width_ : 0).data;
    for (const std::byte* byte = line.data; byte < end; byte += 64) __builtin_prefetch(byte, 0, 2);
  }

  /// Whether a head's rows follow one another, as a single line.
  [[nodiscard]] bool is_dense() const { return first_.stride == 1 && strides_[2] == width_; }

  /// `count` rows from `row`, converted into the dense matrix `to`.
  void copy(std::int64_t batch, std::int64_t head, std::int64_t row, std::int64_t count,
            const Line& to) const {
    if (is_dense()) {
      convert(at(batch, head, row), to, count * width_);
      return;
    }
    for (std::int64_t i = 0; i < count; ++i)
      convert(at(batch, head, row + i), to.from(i * width_), width_);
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

/// What a sequence brings, of the room that the operands have.
struct Lengths {
  std::int64_t queries;
  std::int64_t keys;
};

/// Keys that lie evenly spaced in the cache, from `row` of a sequence or of a page.
struct KeyRun {
  std::int64_t outer;
  std::int64_t row;
  std::int64_t count;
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

/// In `scores` [keys, queries]. The queries that see a key are consecutive, and move on with the
/// key.
template <class T>
void hide_outside_windows(std::span<const Query> queries, KeyRange keys, T* scores,
                          std::int64_t stride) {
  std::size_t first = 0;
  std::size_t last = 0;
  for (std::int64_t key = keys.begin; key < keys.end; ++key, scores += stride) {
    while (first < queries.size() && queries[first].visible.end <= key) ++first;
    while (last < queries.size() && queries[last].visible.begin <= key) ++last;
    std::fill(scores, scores + first, kHidden<T>);
    std::fill(scores + last, scores + queries.size(), kHidden<T>);
  }
}

class AttentionOperands : public ops::AttentionCall {
 public:
  explicit AttentionOperands(const experimental::Call& call)
      : AttentionCall(call),
        q_rows(q, query_strides(q)),
        k_rows(k, cache_strides(k)),
        v_rows(v, cache_strides(v)),
        out_rows(call.output(), query_strides(call.output())),
        group(heads / kv_heads),
        mask_rows_(mask, mask_strides()) {}

  [[nodiscard]] Lengths lengths(std::int64_t sequence) const {
    const auto read_length = [&](const Tensor& lens, std::int64_t most, std::string_view what) {
      if (!lens.defined()) return most;
      return checked_index(Line::along(lens, 0).from(lens.numel() == 1 ? 0 : sequence), most + 1,
                           what);
    };
    return {
        read_length(q_lens, queries, "paged_attention: q_lens"),
        read_length(kv_lens, kv_len, is_paged() ? "paged_attention: lens" : "attention: kv_len")};
  }

  /// Calls `body(run, done)` on the runs that make up `keys`, `done` counting the keys before it.
  template <class Body>
  void for_each_run(std::int64_t sequence, KeyRange keys, const Body& body) const {
    for (std::int64_t key = keys.begin; key < keys.end;) {
      KeyRun run{sequence, key, keys.end - key};
      if (is_paged()) {
        const Line entries = Line::along(table, 1).shifted(sequence * table.strides()[0]);
        run = {checked_index(entries.from(key / page_size), pages, "paged_attention: page"),
               key % page_size, std::min(run.count, page_size - key % page_size)};
      }
      body(run, key - keys.begin);
      key += run.count;
    }
  }

  /// `row` must be one of the live queries.
  [[nodiscard]] Query query(std::int64_t sequence, std::int64_t head, std::int64_t row,
                            Lengths lengths) const {
    const std::int64_t live = lengths.keys;
    const std::int64_t position = row + q_offset.value_or(live - lengths.queries);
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

  /// Both, for `scores` [keys, queries].
  template <class T>
  void add_biases(std::span<const Query> tile, KeyRange keys, T* scores, std::int64_t stride,
                  T* buffer) const {
    if (!slopes.defined() && !mask.defined()) return;
    for (const Query& query : tile) {
      add_slope(query, keys, scores, stride);
      add_mask(query, keys, scores++, stride, buffer);
    }
  }

  /// From a row's softmax. `total` is 0 if it saw no key.
  template <class T>
  void write_lse(const Query& query, T maximum, T total) const {
    if (!lse.defined()) return;
    const Dims& strides = lse.strides();
    static_cast<float*>(
        lse.data())[query.batch * strides[0] + query.head * strides[1] + query.row * strides[2]] =
        static_cast<float>(total == 0 ? kHidden<T> : maximum + std::log(total));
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
