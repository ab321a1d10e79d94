#include "core/loop_nest.hpp"

#include <cstdlib>
#include <utility>

#include "core/layout.hpp"

namespace stoker {

LoopNest::LoopNest(const Dims& shape, std::span<const Dims> strides) : operands_(strides.size()) {
  const auto add_axis = [&] {
    extents_.push_back(1);
    for (std::size_t i = 0; i < operands_; ++i) strides_.at(i).push_back(1);
  };
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool continues = !extents_.empty();
    for (std::size_t i = 0; i < operands_ && continues; ++i) {
      continues = strides_[i][-1] == strides[i][axis] * shape[axis];
    }
    if (!continues) add_axis();
    extents_[-1] *= shape[axis];
    count_ *= shape[axis];
    for (std::size_t i = 0; i < operands_; ++i) strides_[i][-1] = strides[i][axis];
  }
  if (extents_.empty()) add_axis();
}

LoopNest LoopNest::elements(const Tensor& out, std::span<const Tensor* const> inputs) {
  std::array<Dims, kMaxOperands> strides{out.strides()};
  std::size_t count = 1;
  for (const Tensor* input : inputs) {
    if (input->defined()) strides.at(count++) = broadcast_strides(*input, out.shape());
  }
  if (out.is_dense()) return {out.shape(), std::span(strides).first(count)};

  // In the order of the output's memory, so that operands which are permuted alike still merge.
  Dims shape = out.shape();
  const auto step = [&](int axis) { return std::abs(strides[0][axis]); };
  for (int next = 1; next < shape.size(); ++next) {
    for (int axis = next; axis > 0 && step(axis - 1) < step(axis); --axis) {
      std::swap(shape[axis - 1], shape[axis]);
      for (Dims& own : std::span(strides).first(count)) std::swap(own[axis - 1], own[axis]);
    }
  }
  return {shape, std::span(strides).first(count)};
}

LoopNest LoopNest::lines(int axis, std::initializer_list<const Tensor*> tensors) {
  std::array<Dims, kMaxOperands> strides;
  std::size_t count = 0;
  for (const Tensor* tensor : tensors) strides.at(count++) = without_axis(tensor->strides(), axis);
  return {without_axis((*tensors.begin())->shape(), axis), std::span(strides).first(count)};
}

}  // namespace stoker
