#pragma once

#include <array>
#include <cstdint>

#include "core/dtypes.hpp"
#include "stoker/experimental/call.hpp"
#include "stoker/ops/matmul.hpp"

namespace stoker::ops {

inline constexpr std::array kMatmuls{"matmul", "matmul_bias", "matmul_rows"};

/// What products of `dtype` are summed in.
constexpr DType sum_dtype(DType dtype) {
  return is_integer(dtype) ? DType::i32 : accumulator_of(dtype);
}

/// The operands of one of the matmuls: a batch of products [m, k] by [k, n].
struct MatmulCall {
  explicit MatmulCall(const experimental::Call& call);

  const Tensor& a;
  const Tensor& b;
  const Tensor& bias;  ///< Undefined but for matmul_bias.
  const Tensor& rows;  ///< Undefined but for matmul_rows.
  const MatmulOptions& options;
  Dims batch;  ///< The result's leading axes.
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

/// That batch, as few and as tall products as the strides allow: matrices of `a` that meet the same
/// matrix of `b` are stacked.
struct ProductBatch {
  /// An axis of grouped heads makes two.
  static constexpr int kMaxAxes = 2 * (kMaxRank - 2);

  struct Axis {
    std::int64_t extent = 1;
    std::int64_t a_stride = 0;
    std::int64_t b_stride = 0;
    std::int64_t out_stride = 0;
  };
  /// Where a product's matrices begin, in elements.
  struct Offsets {
    std::int64_t a = 0;
    std::int64_t b = 0;
    std::int64_t out = 0;
  };

  ProductBatch(const MatmulCall& matmul, const Tensor& out);
  /// One product.
  ProductBatch(std::int64_t rows, std::int64_t a_stride, std::int64_t out_stride)
      : m(rows), a_row_stride(a_stride), out_row_stride(out_stride) {}

  [[nodiscard]] Offsets offsets_of(std::int64_t product) const;

  std::int64_t m;
  std::int64_t a_row_stride;
  std::int64_t out_row_stride;
  std::int64_t count = 1;
  int rank = 0;
  std::array<Axis, kMaxAxes> axes;  ///< Innermost first.

 private:
  /// Makes the axis part of the rows, if it continues them.
  bool stack(const Axis& axis);
  void append(const Axis& axis);
};

}  // namespace stoker::ops
