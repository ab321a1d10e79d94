// Arithmetic on shapes and strides. Strides count elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "stoker/tensor.hpp"

namespace stoker {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// Refuses negative extents, and sizes whose bytes would not fit 63 bits.
std::int64_t element_count(const Dims& shape);
std::size_t byte_count(const Tensor& tensor);
Dims dense_strides(const Dims& shape);
/// In place, since copying strides that were just written stalls the processor.
void set_dense_strides(Dims& strides, const Dims& shape);

/// `dim` as an axis from 0.
int resolve_axis(std::int64_t dim, const Dims& shape);
Dims without_axis(const Dims& dims, int axis);
Dims leading(const Dims& dims, int count);

Dims broadcast_shapes(const Dims& a, const Dims& b);
/// The strides with which `tensor` covers `shape`.
Dims broadcast_strides(const Tensor& tensor, const Dims& shape);
/// The strides that show the same elements in `shape`, if there are any.
std::optional<Dims> reshaped_strides(const Tensor& tensor, const Dims& shape);

/// A half-open range of bytes.
struct ByteRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] bool overlaps(const ByteRange& other) const {
    return begin < other.end && other.begin < end;
  }
};

/// The bytes that a view reaches, counted from its first element.
ByteRange reach(DType dtype, const Dims& shape, const Dims& strides);
/// The addresses that a tensor reaches.
ByteRange address_range(const Tensor& tensor);

/// False if it is certain that each element has an address of its own.
bool may_overlap_itself(const Tensor& tensor);
bool same_view(const Tensor& a, const Tensor& b);
bool has_dense_rows(const Tensor& tensor);
/// Whether each run along the last axis is dense and begins at a multiple of `bytes`.
bool rows_aligned(const Tensor& tensor, std::int64_t bytes);

}  // namespace stoker
