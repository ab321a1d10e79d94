#include "core/layout.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <utility>

#include "core/fail.hpp"

namespace stoker {
namespace {

/// Leaves room for 8-byte elements, and for the rounding up that kernels do.
constexpr std::int64_t kMaxElements = std::numeric_limits<std::int64_t>::max() / 64;

std::int64_t element_size(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

std::int64_t address_of(const Tensor& tensor) {
  return reinterpret_cast<std::intptr_t>(tensor.data());
}

}  // namespace

std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    require(extent >= 0, "the shape {} has a negative extent", shape);
    empty = empty || extent == 0;
    // Zeros are skipped, so that the strides of an empty tensor cannot overflow either.
    const bool overflow = __builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count);
    require(!overflow && count <= kMaxElements, "the size of the shape {} overflows", shape);
  }
  return empty ? 0 : count;
}

std::size_t byte_count(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.numel()) * size_of(tensor.dtype());
}

Dims dense_strides(const Dims& shape) {
  Dims strides;
  set_dense_strides(strides, shape);
  return strides;
}

void set_dense_strides(Dims& strides, const Dims& shape) {
  strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
}

int resolve_axis(std::int64_t dim, const Dims& shape) {
  require(dim >= -shape.size() && dim < shape.size(), "dim {} is out of range for the shape {}",
          dim, shape);
  return static_cast<int>(dim < 0 ? dim + shape.size() : dim);
}

Dims without_axis(const Dims& dims, int axis) {
  Dims rest;
  for (int i = 0; i < dims.size(); ++i) {
    if (i != axis) rest.push_back(dims[i]);
  }
  return rest;
}

Dims leading(const Dims& dims, int count) {
  return Dims(std::span(dims.begin(), static_cast<std::size_t>(count)));
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  for (int axis = -std::min(a.size(), b.size()); axis < 0; ++axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1,
            "the shapes {} and {} do not broadcast", a, b);
    shape[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return shape;
}

Dims broadcast_strides(const Tensor& tensor, const Dims& shape) {
  const Dims& own = tensor.shape();
  bool fits = own.size() <= shape.size();
  Dims strides;
  for (int axis = -shape.size(); axis < 0; ++axis) {
    const bool repeated = axis < -own.size() || own[axis] == 1;
    fits = fits && (repeated || own[axis] == shape[axis]);
    strides.push_back(repeated ? 0 : tensor.strides()[axis]);
  }
  require(fits, "the shape {} does not broadcast to {}", own, shape);
  return strides;
}

std::optional<Dims> reshaped_strides(const Tensor& tensor, const Dims& shape) {
  if (tensor.is_dense()) return dense_strides(shape);
  // New axes are cut, innermost first, from runs of old axes that step evenly through memory.
  Dims strides = shape;
  int old_axis = tensor.rank() - 1;
  std::int64_t run = 1;
  std::int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    for (; run % shape[axis] != 0; --old_axis) {
      const std::int64_t extent = tensor.shape()[old_axis];
      if (extent == 1) continue;
      if (run == 1) step = tensor.strides()[old_axis];
      if (tensor.strides()[old_axis] != step * run) return std::nullopt;
      run *= extent;
    }
    strides[axis] = step;
    step *= shape[axis];
    run /= shape[axis];
  }
  return strides;
}

ByteRange reach(DType dtype, const Dims& shape, const Dims& strides) {
  require(shape.size() == strides.size(), "the shape {} and the strides {} differ in rank", shape,
          strides);
  if (element_count(shape) == 0) return {};
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::int64_t span = 0;
    const bool overflow = __builtin_mul_overflow(shape[axis] - 1, strides[axis], &span);
    require(!overflow && span >= -kMaxElements - lowest && span <= kMaxElements - highest,
            "the strides {} overflow with the shape {}", strides, shape);
    (span < 0 ? lowest : highest) += span;
  }
  return {lowest * element_size(dtype), (highest + 1) * element_size(dtype)};
}

ByteRange address_range(const Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  const std::int64_t first = address_of(tensor);
  if (tensor.is_dense()) return {first, first + tensor.numel() * element_size(tensor.dtype())};
  const ByteRange range = reach(tensor.dtype(), tensor.shape(), tensor.strides());
  return {first + range.begin, first + range.end};
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.is_dense()) return false;
  std::array<std::pair<std::int64_t, std::int64_t>, kMaxRank> axes{};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] == 1) continue;
    axes.at(axis) = {std::abs(tensor.strides()[axis]), tensor.shape()[axis]};
  }
  std::ranges::sort(axes);
  std::int64_t covered = 1;
  for (const auto& [stride, extent] : axes) {
    if (extent == 0) continue;
    if (stride < covered) return true;
    covered += stride * (extent - 1);
  }
  return false;
}

bool same_view(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         ((a.is_dense() && b.is_dense()) || a.strides() == b.strides());
}

bool has_dense_rows(const Tensor& tensor) {
  return tensor.is_dense() || tensor.shape()[-1] == 1 || tensor.strides()[-1] == 1;
}

bool rows_aligned(const Tensor& tensor, std::int64_t bytes) {
  bool aligned = has_dense_rows(tensor) && address_of(tensor) % bytes == 0;
  for (int axis = 0; axis < tensor.rank() - 1; ++axis) {
    aligned = aligned && (tensor.shape()[axis] == 1 ||
                          tensor.strides()[axis] * element_size(tensor.dtype()) % bytes == 0);
  }
  return aligned;
}

}  // namespace stoker
