#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "stoker/format.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

/// A matrix in the layout that its device multiplies fastest. It stands in for the plain matrix
/// in `matmul`, `matmul_bias`, `matmul_quant` and `embedding`. Packing loses nothing.
class PackedWeight {
 public:
  PackedWeight() = default;

  /// The shape and dtype of the matrix that was packed.
  [[nodiscard]] const Dims& shape() const { return operand_.shape(); }
  [[nodiscard]] DType dtype() const { return operand_.dtype(); }
  [[nodiscard]] const Device& device() const { return operand_.device(); }
  [[nodiscard]] std::optional<Format> format() const;
  /// The device memory that it holds.
  [[nodiscard]] std::size_t bytes() const;

  /// For tied embeddings: the float weight [D, V] of the last matmul, seen as the table [V, D].
  /// It shares this weight's memory, and only `embedding` takes it.
  [[nodiscard]] PackedWeight transposed() const;

 private:
  friend detail::TensorAccess;
  explicit PackedWeight(Tensor operand) : operand_(std::move(operand)) {}

  Tensor operand_;
};

/// Packs `weight` as the operator would take it plain, with any strides: floats [K, N] for
/// `matmul`, or with a `format`, u8 [N, bytes] for `matmul_quant`.
PackedWeight pack(const Tensor& weight, std::optional<Format> format = {});

}  // namespace stoker
