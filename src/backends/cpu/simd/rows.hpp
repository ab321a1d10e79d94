#pragma once

#include <cstdint>

namespace stoker::cpu {

/// Passes over dense rows of float or double. `y` may be `x`.
template <class T>
struct RowKernels {
  /// The sum of x - centre.
  T (*sum)(const T* x, std::int64_t count, T centre);
  /// NaN if there is one.
  T (*maximum)(const T* x, std::int64_t count);
  /// y = (x - centre) * scale * weight + bias, where `weight` and `bias` may be null.
  void (*normalize)(const T* x, T* y, std::int64_t count, T centre, T scale, const T* weight,
                    const T* bias);
  /// y = exp(x - maximum). Returns the sum of y.
  T (*exponentiate)(const T* x, T* y, std::int64_t count, T maximum);
  /// Rope on `count` elements.
  void (*rotate_halves)(const T* x, T* y, std::int64_t count, const T* cos, const T* sin);
  void (*rotate_pairs)(const T* x, T* y, std::int64_t count, const T* cos, const T* sin);

  /// y = (x - centre) * scale.
  void rescale(const T* x, T* y, std::int64_t count, T scale, T centre = 0) const {
    normalize(x, y, count, centre, scale, nullptr, nullptr);
  }
};

template <class T>
const RowKernels<T>& row_kernels();

}  // namespace stoker::cpu
