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

/// Turns `scores` [keys, columns] into weights, and brings `softmax` to the new maximum. All that
/// is left is to add the weighted values. A score of -inf changes nothing.
template <class T>
void absorb(const RunningSoftmax<T>& softmax, T* scores, std::int64_t keys);

}  // namespace stoker::cpu
