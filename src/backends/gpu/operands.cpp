#include "backends/gpu/operands.hpp"

#include <algorithm>
#include <array>

#include "core/layout.hpp"
#include "dispatch/rows.hpp"
#include "ops/quant.hpp"

namespace stoker::gpu {

std::int64_t group_bytes(Format format) {
  const quant::Layout& layout = ops::layout_of(format);
  return 4 * layout.codes.bits() + quant::packed_step_bytes(layout);
}

std::size_t packed_size(const Tensor& weight, std::optional<Format> format) {
  if (!format || format == Format::nf4) return byte_count(weight);
  const quant::Layout& layout = ops::layout_of(*format);
  return weight.numel() / layout.bytes *
         (layout.weights / 32 * group_bytes(*format) + layout.header_bytes());
}

MatrixStrides matrix_strides(const Tensor& matrix) {
  const std::optional<experimental::Packing> packing = experimental::packing_of(matrix);
  if (!packing) return {matrix.strides()[-2], matrix.strides()[-1]};
  if (packing->transposed) return {matrix.shape()[1], 1};
  return {1, matrix.shape()[0]};
}

QuantRows::QuantRows(const Tensor& weight, Format format)
    : rows(element_count(leading(weight.shape(), weight.rank() - 1))),
      groups(ops::decoded_width(weight, format) / 32),
      row_bytes(weight.is_dense() ? weight.shape()[-1] : weight.strides()[-2]),
      packed(experimental::packing_of(weight).has_value()) {}

bool aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

bool moves_in_runs(const LoopNest& nest, const Tensor& out, std::span<const Tensor* const> inputs,
                   std::int64_t run) {
  const auto whole = [run](std::int64_t elements) { return elements % run == 0; };
  bool possible = whole(nest.extents()[-1]);
  for (std::size_t i = 0; i < nest.operands(); ++i) {
    const Tensor& operand = i == 0 ? out : *inputs[i - 1];
    const Dims& strides = nest.strides(i);
    possible = possible && strides[-1] == 1 &&
               aligned(operand.data(), run * size_of(operand.dtype())) &&
               std::all_of(strides.begin(), strides.end() - 1, whole);
  }
  return possible;
}

void add_plain_and_packed(experimental::Table& table, experimental::Kernel row,
                          const std::function<bool(const experimental::Signature&)>& takes) {
  add_rows(table, row, takes);
  row.name += "_packed";
  row.packed = true;
  add_rows(table, row, takes);
}

}  // namespace stoker::gpu
