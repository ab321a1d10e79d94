// Ways to walk strided tensors line by line.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/line.hpp"
#include "core/loop_nest.hpp"

namespace stoker::cpu {

/// Calls `body(index, count)` on the stretches of the innermost loop that make up steps `begin` to
/// `end - 1` of a walk, none longer than `longest`.
template <class Body>
void for_each_run(const LoopNest& nest, std::int64_t begin, std::int64_t end, std::int64_t longest,
                  const Body& body) {
  const std::int64_t inner = nest.extents()[-1];
  while (begin < end) {
    const std::int64_t count = std::min({longest, inner - begin % inner, end - begin});
    body(begin, count);
    begin += count;
  }
}

/// The innermost loop of `tensor`, which is the nest's `operand`, from step `index`.
inline Line run_of(const Tensor& tensor, const LoopNest& nest, std::size_t operand,
                   std::int64_t index) {
  const Line first{static_cast<std::byte*>(tensor.data()), tensor.dtype(),
                   nest.strides(operand)[-1]};
  return first.shifted(nest.offset(operand, index));
}

/// The lines of a tensor along one axis, in row-major order.
class Lines {
 public:
  Lines(const Tensor& tensor, int axis)
      : tensor_(tensor),
        first_(Line::along(tensor, axis)),
        axis_(axis < 0 ? axis + tensor.rank() : axis),
        length_(tensor.shape()[axis]) {
    for (int other = tensor.rank() - 1; other >= 0; --other) {
      if (other == axis_ || tensor.shape()[other] == 1) continue;
      if (count_ == 1) spacing_ = tensor.strides()[other];
      evenly_spaced_ = evenly_spaced_ && tensor.strides()[other] == count_ * spacing_;
      count_ *= tensor.shape()[other];
    }
  }

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] std::int64_t length() const { return length_; }

  Line operator[](std::int64_t index) const {
    if (evenly_spaced_) return first_.shifted(index * spacing_);
    std::int64_t offset = 0;
    for (int other = tensor_.rank() - 1; index > 0; --other) {
      if (other == axis_) continue;
      offset += index % tensor_.shape()[other] * tensor_.strides()[other];
      index /= tensor_.shape()[other];
    }
    return first_.shifted(offset);
  }

 private:
  const Tensor& tensor_;
  Line first_;
  int axis_;
  std::int64_t length_;
  std::int64_t count_ = 1;
  std::int64_t spacing_ = 0;
  bool evenly_spaced_ = true;
};

}  // namespace stoker::cpu
