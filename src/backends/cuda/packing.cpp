#include "backends/cuda/packing.hpp"

#include "backends/cuda/elementwise.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cuda {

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
  launch(call, program("quant.cu", "pack", static_cast<int>(*format)),
         Grid::covering(plain.rows * plain.groups), PackArguments{address, plain});
}

Matrix matrix_of(const Tensor& weight) {
  const auto [row, column] = gpu::matrix_strides(weight);
  return {weight.data(), row, column};
}

QuantWeight::QuantWeight(const Tensor& weight, Format format) {
  const auto [rows, groups, row_bytes, packed] = gpu::QuantRows(weight, format);
  matrix = {weight.data(), rows, groups, row_bytes};
  reader = text("Groups<{}, {}>", static_cast<int>(format), packed);
}

void launch_decode(const Call& call, const QuantWeight& weight, DType to, DecodeArguments args) {
  args.weights = weight.matrix;
  args.fault = device_of(call).fault();
  launch(call, program("quant.cu", "dequantize", weight.reader, to, aligned(args.out, 16)),
         {args.count, 128}, args);
}

}  // namespace stoker::cuda
