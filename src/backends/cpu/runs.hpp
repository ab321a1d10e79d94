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
      : first_(Line::along(tensor, axis)),
        length_(tensor.shape()[axis]),
        nest_(LoopNest::lines(axis < 0 ? axis + tensor.rank() : axis, {&tensor})) {}

  [[nodiscard]] std::int64_t count() const { return nest_.count(); }
  [[nodiscard]] std::int64_t length() const { return length_; }
  Line operator[](std::int64_t index) const { return first_.shifted(nest_.offset(0, index)); }

 private:
  Line first_;
  std::int64_t length_;
  LoopNest nest_;
};

}  // namespace stoker::cpu
