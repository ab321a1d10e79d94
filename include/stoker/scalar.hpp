#pragma once

#include <concepts>
#include <cstdint>

namespace stoker {

/// An option that stands for an element of any dtype. It holds every f64 and every i64 exactly.
class Scalar {
 public:
  constexpr Scalar(double value = 0) : real_(value) {}
  template <std::integral T>
  constexpr Scalar(T value)
      : real_(static_cast<double>(value)),
        integer_(static_cast<std::int64_t>(value)),
        is_integer_(true) {}

  [[nodiscard]] constexpr bool is_integer() const { return is_integer_; }
  [[nodiscard]] constexpr double real() const { return real_; }
  /// 0 unless it was made from an integer.
  [[nodiscard]] constexpr std::int64_t integer() const { return integer_; }

 private:
  double real_;
  std::int64_t integer_ = 0;
  bool is_integer_ = false;
};

}  // namespace stoker
