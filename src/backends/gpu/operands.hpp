// How both GPU backends lay out weights and walk operands.
//
// Packed floats are [N, K], dense. Packed blocks are cut into groups of 32 weights, and each field
// of a group has a plane of its own: the codes' top bits, their further bits, the blocks' headers,
// and the groups' steps. CUDA pads a plane's rows to 16 bytes. NF4 stays as it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "core/loop_nest.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::gpu {

/// What a group's codes and steps take in a packed matrix.
std::int64_t group_bytes(Format format);
std::size_t packed_size(const Tensor& weight, std::optional<Format> format);

struct MatrixStrides {
  std::int64_t row;
  std::int64_t column;
};
/// Of the last two axes of a float matrix, plain or packed.
MatrixStrides matrix_strides(const Tensor& matrix);

/// A quantised weight [..., bytes], packed or with evenly spaced rows.
struct QuantRows {
  QuantRows(const Tensor& weight, Format format);

  std::int64_t rows;
  std::int64_t groups;     ///< In a row.
  std::int64_t row_bytes;  ///< If plain.
  bool packed;
};

bool aligned(const void* address, std::size_t bytes);

/// Whether a thread can take `run` elements of each operand of `nest` with one access.
bool moves_in_runs(const LoopNest& nest, const Tensor& out, std::span<const Tensor* const> inputs,
                   std::int64_t run);

/// Adds `row`, and its twin for packed weights.
void add_plain_and_packed(experimental::Table& table, experimental::Kernel row,
                          const std::function<bool(const experimental::Signature&)>& takes = {});

}  // namespace stoker::gpu
