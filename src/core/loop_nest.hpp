#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "stoker/tensor.hpp"

namespace stoker {

/// A row-major walk over one shape by several strided operands. Axes that every operand steps
/// through evenly are merged, so dense operands make a single loop. There is at least one axis.
class LoopNest {
 public:
  static constexpr std::size_t kMaxOperands = 9;

  /// `strides` holds each operand's, in elements.
  LoopNest(const Dims& shape, std::span<const Dims> strides);
  LoopNest(const Dims& shape, std::initializer_list<Dims> strides)
      : LoopNest(shape, std::span(strides)) {}

  /// Over the elements of `out`, which is operand 0, with the defined `inputs` broadcast to it.
  static LoopNest elements(const Tensor& out, std::span<const Tensor* const> inputs);
  /// Over the lines along `axis` of tensors that agree on all other axes.
  static LoopNest lines(int axis, std::initializer_list<const Tensor*> tensors);

  [[nodiscard]] const Dims& extents() const { return extents_; }
  [[nodiscard]] const Dims& strides(std::size_t operand) const { return strides_[operand]; }
  [[nodiscard]] std::size_t operands() const { return operands_; }
  [[nodiscard]] std::int64_t count() const { return count_; }

  /// Where an operand is, in elements, at step `index` of the walk.
  [[nodiscard]] std::int64_t offset(std::size_t operand, std::int64_t index) const {
    std::int64_t total = 0;
    for (int axis = extents_.size() - 1; axis > 0; --axis) {
      total += index % extents_[axis] * strides_[operand][axis];
      index /= extents_[axis];
    }
    return total + index * strides_[operand][0];
  }

 private:
  Dims extents_;
  std::array<Dims, kMaxOperands> strides_;
  std::size_t operands_;
  std::int64_t count_ = 1;
};

}  // namespace stoker
