#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "stoker/device.hpp"
#include "stoker/dims.hpp"
#include "stoker/dtype.hpp"

namespace stoker {

namespace detail {
struct Storage;
struct TensorAccess;
}  // namespace detail

struct WrapOptions {
  /// In elements, and of any sign. Dense row-major if absent.
  std::optional<Dims> strides = {};
  /// Kept alive for as long as any view of the tensor, or any plan that uses it.
  std::shared_ptr<void> owner = {};
};

/// A strided view of memory on a device. Copies and views share that memory, so `const` on a
/// tensor says nothing about its values. A negative `dim` counts from the end.
class Tensor {
 public:
  /// An undefined tensor, which stands for an optional input that is left out.
  Tensor() = default;

  /// Dense, with unspecified values.
  static Tensor empty(const Device& device, DType dtype, const Dims& shape);
  /// Dense, with a copy of the row-major elements in `bytes`.
  static Tensor from_host(const Device& device, DType dtype, const Dims& shape,
                          std::span<const std::byte> bytes);
  template <class T>
  static Tensor from_host(const Device& device, const Dims& shape, const std::vector<T>& values) {
    return from_host(device, dtype_of<T>(), shape, std::as_bytes(std::span(values)));
  }
  /// A view of the caller's device memory, whose element [0, ..., 0] is at `data`.
  static Tensor wrap(const Device& device, DType dtype, const Dims& shape, void* data,
                     const WrapOptions& options = {});

  [[nodiscard]] bool defined() const { return storage_ != nullptr; }
  [[nodiscard]] const Device& device() const;
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] const Dims& strides() const { return strides_; }
  [[nodiscard]] int rank() const { return shape_.size(); }
  [[nodiscard]] std::int64_t numel() const { return numel_; }
  /// Whether the elements lie in row-major order with no gaps.
  [[nodiscard]] bool is_dense() const { return dense_; }
  /// The device address of element [0, ..., 0].
  [[nodiscard]] void* data() const;

  /// One extent may be -1. An error if the strides do not allow it: `copy` first.
  [[nodiscard]] Tensor reshape(const Dims& shape) const;
  [[nodiscard]] Tensor transpose(int dim0, int dim1) const;
  /// Positions `begin` to `end - 1` of one axis.
  [[nodiscard]] Tensor slice(int dim, std::int64_t begin, std::int64_t end) const;
  [[nodiscard]] Tensor broadcast_to(const Dims& shape) const;
  /// Any view of the same memory. `offset` counts elements from this tensor's first.
  [[nodiscard]] Tensor as_strided(const Dims& shape, const Dims& strides,
                                  std::int64_t offset = 0) const;

  /// A dense copy on another device, or a view if `target` is a handle of the same device.
  [[nodiscard]] Tensor to(const Device& target) const;
  /// Replaces the values, in order with the device's other work. `bytes` is free on return.
  void write(std::span<const std::byte> bytes) const;
  /// Waits for the values and copies them out in row-major order.
  void read(std::span<std::byte> bytes) const;
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    expect_dtype(dtype_of<T>());
    std::vector<T> values(static_cast<std::size_t>(numel_));
    read(std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  friend detail::TensorAccess;
  void expect_dtype(DType dtype) const;

  std::shared_ptr<detail::Storage> storage_;
  std::int64_t byte_offset_ = 0;
  std::int64_t numel_ = 0;
  Dims shape_;
  Dims strides_;
  DType dtype_ = DType::f32;
  bool dense_ = true;
};

/// An option that is either a number, or a tensor that the kernel reads on the device. A plan
/// freezes the first and follows the second.
template <class T>
struct ScalarOrTensor {
  ScalarOrTensor() = default;
  ScalarOrTensor(T value) : scalar(value) {}
  ScalarOrTensor(Tensor values) : tensor(std::move(values)) {}

  std::optional<T> scalar;
  Tensor tensor;
};

}  // namespace stoker
