#include "backends/cuda/packing.hpp"

#include "backends/cuda/elementwise.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cuda {

std::string_view block_name(Format format) {
  switch (format) {
    case Format::q4_0: return "quant::Q4_0";
    case Format::q8_0: return "quant::Q8_0";
    case Format::q4_k: return "quant::Q4K";
    default: return "quant::Q6K";
  }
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
  const auto [row, column] = gpu::matrix_strides(weight);
  return {weight.data(), row, column};
}

QuantWeight::QuantWeight(const Tensor& weight, Format format) {
  const auto [rows, groups, row_bytes, packed] = gpu::QuantRows(weight, format);
  matrix = {weight.data(), rows, groups, row_bytes};
  reader = text("Groups<{}, {}>", block_name(format), packed);
}

void launch_decode(const Call& call, const QuantWeight& weight, DType to, DecodeArguments args) {
  args.weights = weight.matrix;
  args.fault = device_of(call).fault();
  launch(call, program("quant.cu", "dequantize", weight.reader, to, aligned(args.out, 16)),
         {args.count, 128}, args);
}

}  // namespace stoker::cuda
