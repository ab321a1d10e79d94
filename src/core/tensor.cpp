#include "stoker/tensor.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker {

using detail::expect_defined;
using detail::Storage;
using detail::TensorAccess;

Tensor TensorAccess::view(std::shared_ptr<Storage> storage, DType dtype, const Dims& shape,
                          const Dims& strides, std::int64_t byte_offset) {
  Tensor tensor;
  tensor.storage_ = std::move(storage);
  tensor.dtype_ = dtype;
  tensor.shape_ = shape;
  tensor.strides_ = strides;
  tensor.numel_ = element_count(shape);
  if (tensor.numel_ == 0) return tensor;
  tensor.byte_offset_ = byte_offset;
  std::int64_t expected = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    tensor.dense_ = tensor.dense_ && (shape[axis] == 1 || strides[axis] == expected);
    expected *= shape[axis];
  }
  return tensor;
}

Tensor Tensor::from_host(const Device& device, DType dtype, const Dims& shape,
                         std::span<const std::byte> bytes) {
  Tensor tensor;
  TensorAccess::define(tensor, dtype, shape, [&](std::size_t size) {
    require(bytes.size() == size, "{} {} takes {} bytes, got {}", dtype, shape, size, bytes.size());
    return Storage::make(device, size);
  });
  if (!bytes.empty()) device.implementation().upload(tensor.data(), bytes);
  return tensor;
}

Tensor Tensor::wrap(const Device& device, DType dtype, const Dims& shape, void* data,
                    const WrapOptions& options) {
  const bool empty = element_count(shape) == 0;
  const Dims strides = options.strides.value_or(dense_strides(shape));
  const ByteRange range = reach(dtype, shape, strides);
  require(empty || data != nullptr, "cannot wrap a null pointer as {} {}", dtype, shape);
  require(empty || reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0,
          "{} data must be aligned to {} bytes", dtype, size_of(dtype));
  auto storage = std::make_shared<Storage>(device, range.end - range.begin);
  storage->base = static_cast<std::byte*>(data) + range.begin;
  storage->owner = options.owner;
  return TensorAccess::view(std::move(storage), dtype, shape, strides, -range.begin);
}

const Device& Tensor::device() const { return detail::storage_of(*this).device; }

void* Tensor::data() const { return defined() ? storage_->base + byte_offset_ : nullptr; }

Tensor Tensor::reshape(const Dims& shape) const {
  expect_defined(*this);
  require(std::ranges::count(shape, -1) <= 1, "only one extent of {} may be -1", shape);
  Dims resolved = shape;
  if (const std::int64_t* free = std::ranges::find(shape, -1); free != shape.end()) {
    std::int64_t& extent = resolved[static_cast<int>(free - shape.begin())];
    extent = 1;
    const std::int64_t others = element_count(resolved);
    require(others > 0, "the -1 in {} could be any extent", shape);
    extent = numel_ / others;
  }
  require(element_count(resolved) == numel_, "cannot reshape {} to {}", shape_, shape);
  const std::optional<Dims> strides = reshaped_strides(*this, resolved);
  if (!strides) {
    fail(ErrorCode::invalid_argument, "cannot view {} with strides {} as {}; copy it first", shape_,
         strides_, shape);
  }
  return TensorAccess::view(storage_, dtype_, resolved, *strides, byte_offset_);
}

Tensor Tensor::transpose(int dim0, int dim1) const {
  expect_defined(*this);
  const int a = resolve_axis(dim0, shape_);
  const int b = resolve_axis(dim1, shape_);
  Dims shape = shape_;
  Dims strides = strides_;
  std::swap(shape[a], shape[b]);
  std::swap(strides[a], strides[b]);
  return TensorAccess::view(storage_, dtype_, shape, strides, byte_offset_);
}

Tensor Tensor::slice(int dim, std::int64_t begin, std::int64_t end) const {
  expect_defined(*this);
  const int axis = resolve_axis(dim, shape_);
  require(0 <= begin && begin <= end && end <= shape_[axis],
          "the slice {}:{} is outside axis {} of {}", begin, end, axis, shape_);
  Dims shape = shape_;
  shape[axis] = end - begin;
  const std::int64_t skipped = begin < end && numel_ > 0 ? begin * strides_[axis] : 0;
  return TensorAccess::view(storage_, dtype_, shape, strides_,
                            byte_offset_ + skipped * static_cast<std::int64_t>(size_of(dtype_)));
}

Tensor Tensor::broadcast_to(const Dims& shape) const {
  expect_defined(*this);
  return TensorAccess::view(storage_, dtype_, shape, broadcast_strides(*this, shape), byte_offset_);
}

Tensor Tensor::as_strided(const Dims& shape, const Dims& strides, std::int64_t offset) const {
  const auto bytes = static_cast<std::int64_t>(detail::storage_of(*this).bytes);
  const auto size = static_cast<std::int64_t>(size_of(dtype_));
  const ByteRange range = reach(dtype_, shape, strides);
  // A clamped offset still lies outside, and cannot overflow.
  const std::int64_t first = byte_offset_ + std::clamp(offset, -bytes / size, bytes / size) * size;
  require(range.begin == range.end || (first + range.begin >= 0 && first + range.end <= bytes),
          "the view {} with strides {} at offset {} reaches outside its {} bytes", shape, strides,
          offset, bytes);
  return TensorAccess::view(storage_, dtype_, shape, strides, first);
}

void Tensor::expect_dtype(DType dtype) const {
  expect_defined(*this);
  require(dtype == dtype_, "the tensor holds {}, not {}; cast it first", dtype_, dtype);
}

}  // namespace stoker
