#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "stoker/device.hpp"
#include "stoker/experimental/call.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"

namespace stoker::detail {

/// A run of device memory that tensors view.
struct Storage {
  Storage(const Device& handle, std::size_t size) : device(handle), bytes(size) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  /// With memory.
  static std::shared_ptr<Storage> make(const Device& device, std::size_t bytes);
  /// Takes memory from the device's allocator, to be returned with this storage.
  void allocate();
  /// The same memory as `original`, which stays alive, under the handle `device`.
  static std::shared_ptr<Storage> alias(const std::shared_ptr<Storage>& original,
                                        const Device& device);

  [[nodiscard]] bool overlaps(const Storage& other) const {
    return base < other.base + other.bytes && other.base < base + bytes;
  }

  Device device;
  std::size_t bytes;
  std::byte* base = nullptr;
  bool allocated = false;
  /// Keeps borrowed memory alive.
  std::shared_ptr<void> owner;
  std::optional<experimental::Packing> packing;
  /// The number of the capture that will give it memory, else 0. Until then `base` is made up.
  std::size_t awaited_capture = 0;
};

/// The library's way into tensors and packed weights.
struct TensorAccess {
  static const std::shared_ptr<Storage>& storage(const Tensor& tensor) { return tensor.storage_; }
  static const Tensor& operand(const PackedWeight& weight) { return weight.operand_; }
  static PackedWeight packed(Tensor operand) { return PackedWeight(std::move(operand)); }

  /// Makes an undefined tensor a dense one of `shape`, on the storage that `make(bytes)` gives.
  template <class Make>
  static void define(Tensor& tensor, DType dtype, const Dims& shape, const Make& make) {
    const std::int64_t count = element_count(shape);
    tensor.storage_ = make(static_cast<std::size_t>(count) * size_of(dtype));
    tensor.byte_offset_ = 0;
    tensor.numel_ = count;
    tensor.shape_ = shape;
    set_dense_strides(tensor.strides_, shape);
    tensor.dtype_ = dtype;
    tensor.dense_ = true;
  }
  /// Nothing checks that the view stays inside `storage`.
  static Tensor view(std::shared_ptr<Storage> storage, DType dtype, const Dims& shape,
                     const Dims& strides, std::int64_t byte_offset);
  /// The same view of another storage.
  static Tensor rebased(Tensor tensor, std::shared_ptr<Storage> storage) {
    tensor.storage_ = std::move(storage);
    return tensor;
  }
};

inline void expect_defined(const Tensor& tensor) {
  require(tensor.defined(), "the tensor is undefined");
}

inline Storage& storage_of(const Tensor& tensor) {
  expect_defined(tensor);
  return *TensorAccess::storage(tensor);
}

}  // namespace stoker::detail
