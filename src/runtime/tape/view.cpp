#include "runtime/tape/view.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <vector>

#include "core/layout.hpp"

namespace stoker::tape {
namespace {

/// The axes of more than one element, from the shortest step up. Those that are broadcast are last.
std::vector<int> axes_by_step(const View& view) {
  std::vector<int> axes;
  for (int axis = view.shape.size() - 1; axis >= 0; --axis) {
    if (view.shape[axis] > 1) axes.push_back(axis);
  }
  std::ranges::sort(axes, {}, [&](int axis) {
    const std::int64_t step = std::abs(view.strides[axis]);
    return step == 0 ? std::numeric_limits<std::int64_t>::max() - axis : step;
  });
  return axes;
}

std::int64_t byte_step(const Tensor& tensor, int axis) {
  return std::abs(tensor.strides()[axis]) * static_cast<std::int64_t>(size_of(tensor.dtype()));
}

/// How far a tensor's bytes spread from its lowest, when addresses are taken modulo `period`.
std::int64_t spread(const Tensor& tensor, std::int64_t period) {
  auto bytes = static_cast<std::int64_t>(size_of(tensor.dtype()));
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t step = byte_step(tensor, axis);
    if (step % period != 0) bytes += step * (tensor.shape()[axis] - 1);
  }
  return bytes;
}

/// Whether `b` falls in the gaps between the slices of `a` on one of its axes.
bool fits_between(const Tensor& a, const Tensor& b) {
  const std::int64_t distance = address_range(b).begin - address_range(a).begin;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] == 1 || a.strides()[axis] == 0) continue;
    const std::int64_t period = byte_step(a, axis);
    const std::int64_t start = (distance % period + period) % period;
    if (spread(a, period) <= start && start + spread(b, period) <= period) return true;
  }
  return false;
}

}  // namespace

View View::without_repeats() const {
  View distinct = *this;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0) distinct.shape[axis] = std::min<std::int64_t>(shape[axis], 1);
  }
  return distinct;
}

bool View::has_strides_of(const Tensor& tensor) const {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != tensor.strides()[axis]) return false;
  }
  return true;
}

Tensor View::allocate(const Device& device, DType dtype) const {
  Dims packed = dense_strides(shape);
  std::int64_t step = 1;
  for (const int axis : axes_by_step(*this)) {
    packed[axis] = step;
    step *= shape[axis];
  }
  return Tensor::empty(device, dtype, shape).as_strided(shape, packed);
}

std::optional<Band> band_of(const View& view, std::int64_t size) {
  std::int64_t width = 1;
  std::int64_t period = size;
  std::int64_t rows = 1;
  for (const int axis : axes_by_step(view)) {
    const std::int64_t step = std::abs(view.strides[axis]);
    if (rows == 1 && step == width) {
      width *= view.shape[axis];
      continue;
    }
    if (rows == 1) period = step;
    if (step != period * rows) return std::nullopt;
    rows *= view.shape[axis];
  }
  const std::int64_t first = view.offset + reach(DType::u8, view.shape, view.strides).begin;
  if (period * rows != size || first + width > period) return std::nullopt;
  return Band{period, first, first + width};
}

bool may_meet(const Tensor& a, const Tensor& b) {
  return address_range(a).overlaps(address_range(b)) && !fits_between(a, b) && !fits_between(b, a);
}

}  // namespace stoker::tape
