// How kernels meet dtypes and strides: they read a line into the type that they compute in, work on
// dense arrays in cache, and write the result back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "stoker/tensor.hpp"

namespace stoker::cpu {

/// Evenly spaced elements in memory.
struct Line {
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  std::int64_t stride = 1;  ///< In elements.

  /// From a tensor's first element. One that is undefined gives a null line.
  static Line along(const Tensor& tensor, int axis) {
    const std::int64_t stride = tensor.rank() == 0 ? 1 : tensor.strides()[axis];
    return {static_cast<std::byte*>(tensor.data()), tensor.dtype(), stride};
  }
  template <class T>
  static Line over(const T* values, std::int64_t stride = 1) {
    return {reinterpret_cast<std::byte*>(const_cast<T*>(values)), dtype_of<T>(), stride};
  }

  /// The parallel line that begins `offset` elements further on in memory.
  [[nodiscard]] Line shifted(std::int64_t offset) const {
    return {data + offset * static_cast<std::int64_t>(size_of(dtype)), dtype, stride};
  }
  /// The rest of this line from its element `index`.
  [[nodiscard]] Line from(std::int64_t index) const { return shifted(index * stride); }

  template <class T>
  [[nodiscard]] bool is_array_of() const {
    return dtype == dtype_of<T>() && stride == 1;
  }
  template <class T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

/// By the rules of `cast`. Elements of the same dtype move bit for bit. `to` may be exactly `from`.
void convert(const Line& from, const Line& to, std::int64_t count, bool saturate = false);

/// The elements as an array of T: where they lie if they are one, else converted into `buffer`.
template <class T>
const T* read(const Line& line, std::int64_t count, T* buffer) {
  if (line.is_array_of<T>()) return line.as<T>();
  convert(line, Line::over(buffer), count);
  return buffer;
}

/// Where to compute what `write` will put in `line`: the line itself if it is an array of T.
template <class T>
T* staging_for(const Line& line, T* buffer) {
  return line.is_array_of<T>() ? line.as<T>() : buffer;
}

template <class T>
void write(const T* values, const Line& line, std::int64_t count) {
  if (values != line.as<T>()) convert(Line::over(values), line, count);
}

template <class T>
T element(const Line& line, std::int64_t index = 0) {
  T value{};
  return *read(line.from(index), 1, &value);
}

/// The first element of `indices`. Throws out_of_range, naming `what`, unless it is in [0, limit).
std::int64_t checked_index(const Line& indices, std::int64_t limit, std::string_view what);

}  // namespace stoker::cpu
