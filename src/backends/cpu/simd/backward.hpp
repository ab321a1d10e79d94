// The vector loops of training. They take dense arrays, and an output may be exactly an input.
#pragma once

#include <cstdint>

namespace stoker::cpu {

template <class T>
struct LossRow {
  const T* logits;
  T* weights;  ///< Room for a row.
  T* dlogits;  ///< May be null.
  std::int64_t classes;
  std::int64_t target;
  T scale;
};

template <class T>
struct NormRow {
  const T* g;
  const T* x;
  const T* weight;  ///< May be null, as may the next.
  const T* residual;
  T* dx;
  T* dweight;  ///< If not null, the row's terms are added to it, and likewise to the next.
  T* dbias;
  std::int64_t width;
  T eps;
  bool centred;
};

/// One step of AdamW, as factors.
template <class T>
struct AdamWFactors {
  T grad_scale;
  T beta1;
  T beta2;
  T rest1;  ///< 1 - beta1
  T rest2;
  T eps;
  T decay;       ///< Of p.
  T step_size;   ///< lr, corrected for the bias of m.
  T root_scale;  ///< Corrects the root of v for its bias.
};

/// A number for each of some lines. A `step` of 0 stands for one line that runs along the arrays.
template <class T>
struct PerLine {
  T* values;
  std::int64_t step;
};

template <class T>
struct BackwardKernels {
  /// Returns the row's loss.
  T (*cross_entropy)(const LossRow<T>& row, bool past_cache);
  void (*norm)(const NormRow<T>& row, bool past_cache);
  void (*adamw)(T* p, const T* g, T* m, T* v, std::int64_t count, const AdamWFactors<T>& factors);

  /// Adds g * y to `sums`, or just g where y is null. `lost` is what rounding has taken from them.
  void (*add_products)(const T* g, const T* y, PerLine<T> sums, T* lost, std::int64_t count);
  void (*softmax)(const T* g, const T* y, PerLine<T> sums, T* dx, std::int64_t count,
                  bool logarithm, bool past_cache);

  /// Raises `largest` to x, and keeps the count of its `ties`, which a NaN makes NaN.
  void (*find_ties)(const T* x, PerLine<T> largest, T* ties, std::int64_t count);
  /// `shares` where x is the largest or `ties` is NaN, else 0.
  void (*share_out)(const T* x, PerLine<T> largest, const T* shares, const T* ties, T* dx,
                    std::int64_t count, bool past_cache);
};

template <class T>
const BackwardKernels<T>& backward_kernels();

}  // namespace stoker::cpu
