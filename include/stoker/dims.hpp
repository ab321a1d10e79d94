#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace stoker {

inline constexpr int kMaxRank = 8;

/// One integer per axis, held in place: a shape, strides or a position.
class Dims {
 public:
  // Not defaulted: g++ would then clear a whole tensor with `rep stos`, which takes 25 ns to start.
  Dims() noexcept {}  // NOLINT(modernize-use-equals-default)
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values)) {}
  explicit Dims(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  /// A negative axis counts from the end.
  std::int64_t& operator[](int axis) { return values_[slot(axis)]; }
  std::int64_t operator[](int axis) const { return values_[slot(axis)]; }

  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) reject_axis(size_);
    values_[static_cast<std::size_t>(size_++)] = value;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    // A loop, since calling memcmp costs more than these few comparisons.
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](std::int64_t x, std::int64_t y) { return x == y; });
  }

 private:
  [[nodiscard]] std::size_t slot(int axis) const {
    if (axis < -size_ || axis >= size_) reject_axis(axis);
    return static_cast<std::size_t>(axis < 0 ? axis + size_ : axis);
  }
  [[noreturn]] void reject_axis(int axis) const;

  std::array<std::int64_t, kMaxRank> values_{};
  int size_ = 0;
};

/// As in "[2, 3]".
std::string to_string(const Dims& dims);

}  // namespace stoker
