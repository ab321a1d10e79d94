#include "backends/cuda/packing.hpp"

#include <utility>

#include "backends/cuda/map.hpp"
#include "ops/quant.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cuda {
namespace {

struct FormatEntry {
  std::string_view block;
  int code_bits;
};

const FormatEntry& entry_of(Format format) {
  static constexpr auto kEntries = std::to_array<FormatEntry>(
      {{"quant::Q4_0", 4}, {"quant::Q8_0", 8}, {"quant::Q4K", 4}, {"quant::Q6K", 6}});
  return kEntries.at(static_cast<std::size_t>(format));
}

}  // namespace

std::string_view block_name(Format format) { return entry_of(format).block; }

std::size_t packed_size(const Tensor& weight, std::optional<Format> format) {
  if (!format) return byte_count(weight);
  const auto [weights, bytes] = block_size(*format);
  const Index per_group = 4 * entry_of(*format).code_bits + 2;
  return weight.numel() / bytes * (weights / 32 * per_group + (weights > 32 ? 4 : 0));
}

void pack_weight(const Call& call, const Tensor& weight, std::optional<Format> format,
                 void* address) {
  if (!format) {
    const Tensor columns = weight.transpose(0, 1);
    launch_cast(call, Tensor::wrap(weight.device(), weight.dtype(), columns.shape(), address),
                columns);
    return;
  }
  const Tensor blocks = fits(Layouts::rows, weight) ? weight : copy(weight);
  const QuantMatrix plain = QuantWeight(blocks, *format).matrix;
  launch(call, program("quant.cu", "pack", block_name(*format)),
         Grid::covering(plain.rows * plain.groups), PackArguments{address, plain});
}

Matrix matrix_of(const Tensor& weight) {
  const std::optional<experimental::Packing> packing = experimental::packing_of(weight);
  if (!packing) return {weight.data(), weight.strides()[-2], weight.strides()[-1]};
  if (packing->transposed) return {weight.data(), weight.shape()[1], 1};
  return {weight.data(), 1, weight.shape()[0]};
}

QuantWeight::QuantWeight(const Tensor& weight, Format format)
    : matrix{.data = weight.data(),
             .rows = element_count(leading(weight.shape(), weight.rank() - 1)),
             .groups = ops::decoded_width(weight, format) / 32,
             .row_bytes = weight.is_dense() ? weight.shape()[-1] : weight.strides()[-2]},
      reader(text("Groups<{}, {}>", block_name(format),
                  experimental::packing_of(weight).has_value())) {}

void launch_decode(const Call& call, const QuantWeight& weight, DType to, DecodeArguments args) {
  args.weights = weight.matrix;
  args.fault = device_of(call).fault();
  launch(call, program("quant.cu", "dequantize", weight.reader, to, aligned(args.out, 16)),
         {args.count, 128}, args);
}

}  // namespace stoker::cuda
