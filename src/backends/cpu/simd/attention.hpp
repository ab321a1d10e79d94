#pragma once

#include <cstdint>

namespace stoker::cpu {

/// The running softmax of a tile of queries, one query to a column.
template <class T>
struct RunningSoftmax {
  std::int64_t columns;  ///< A multiple of 16.
  std::int64_t stride;   ///< Between the rows of `values`, and of the scores.
  T* maximum;
  T* total;   ///< Of exp(score - maximum).
  T* values;  ///< Their sum, weighted likewise: [value_depth, columns].
  std::int64_t value_depth;
};

template <class T>
struct AttentionKernels {
  /// Turns `scores` [keys, columns] into weights, and brings `softmax` to the new maximum. All that
  /// is left is to add the weighted values. A score of -inf changes nothing.
  void (*absorb)(const RunningSoftmax<T>& softmax, T* scores, std::int64_t keys);
  /// The dot products of `query` with each of `count` keys. `depth` is a multiple of 16.
  void (*score)(const T* query, const T* keys, std::int64_t key_stride, std::int64_t count,
                std::int64_t depth, T* scores);
};

template <class T>
const AttentionKernels<T>& attention_kernels();

}  // namespace stoker::cpu
