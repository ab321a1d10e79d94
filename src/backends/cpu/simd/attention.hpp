#pragma once

#include <cstddef>
#include <cstdint>

#include "stoker/dtype.hpp"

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

/// Keys or values where they lie in the cache.
struct CacheRows {
  const std::byte* data;
  std::int64_t stride;  ///< In elements.
  std::int64_t count;
  std::int64_t width;  ///< A multiple of 16.
};

/// Kernels that take a few heads through a cache of one dtype, at the speed of memory. A head has a
/// dense row of `queries` or `sums`, and a row of `scores` whose `stride` is a multiple of 4.
struct CacheKernels {
  void (*score)(const CacheRows& keys, std::int64_t heads, const float* queries, float* scores,
                std::int64_t stride);
  void (*add_weighted)(const CacheRows& values, std::int64_t heads, const float* scores,
                       std::int64_t stride, float* sums);
};

const CacheKernels& cache_kernels(DType dtype);

}  // namespace stoker::cpu
