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

/// For [keys, columns] that hold all the keys of a tile of queries: turns `scores` into the
/// softmax's weights, and `gradients` from those of the weights into those of the scores. Where a
/// score is -inf both become -0, whatever else is NaN.
template <class T>
void differentiate_softmax(T* scores, T* gradients, std::int64_t keys, std::int64_t columns,
                           std::int64_t stride);

/// In place. `columns` is a multiple of 16.
void scale_rows(float* x, std::int64_t rows, std::int64_t columns, std::int64_t stride,
                float scale);

/// Rounds `x` to bf16, and joins rows 2i and 2i + 1 into row i of `pairs`, which has the same
/// stride. An odd last row is joined with zeros. Ties round away from zero, and only a NaN that
/// bf16 can hold is sure to stay one.
void pair_rows(const float* x, std::int64_t rows, std::int64_t columns, std::int64_t stride,
               std::uint32_t* pairs);

/// Some tokens of a cache, wherever each lies, for a run of key heads. Each head's row is dense.
struct CacheRows {
  const std::byte* const* tokens;  ///< The first head's rows.
  std::int64_t count;
  std::int64_t ahead;  ///< How many tokens ahead to prefetch. As many more must be listed.
  std::int64_t width;
  std::int64_t heads = 1;
  std::int64_t head_stride = 0;
  std::int64_t group = 1;  ///< Query heads to a key head.
};

/// Products of a row for each query head with an f32, f16 or bf16 cache, at the speed of memory.
struct CacheKernels {
  /// The dense `queries` times each key. A row of `scores` needs room for a multiple of 4.
  void (*score)(const CacheRows& keys, const float* queries, float* scores, std::int64_t stride);
  /// Sets the dense `sums` to `weights` times the values. Zeros must fill a row of `weights` up to
  /// a multiple of 4, and meet the last value again.
  void (*sum)(const CacheRows& values, const float* weights, std::int64_t stride, float* sums);
};

const CacheKernels& cache_kernels(DType dtype);

}  // namespace stoker::cpu
