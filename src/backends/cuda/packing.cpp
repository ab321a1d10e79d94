#include "backends/cuda/packing.hpp"

#include "backends/cuda/elementwise.hpp"
#include "backends/cuda/kernels/planes.cuh"
#include "backends/gpu/nf4.hpp"
#include "ops/quant.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cuda {

std::size_t packed_weight_bytes(const Tensor& weight, std::optional<Format> format) {
  if (!format || format == Format::nf4) return byte_count(weight);
  const gpu::QuantRows plain(weight, *format);
  return plain.rows * pitches_before(ops::layout_of(*format), Plane::kKinds, plain.groups);
}

void pack_weight(const Call& call, const Tensor& weight, std::optional<Format> format,
                 void* address) {
  if (!format) {
    const Tensor columns = weight.transpose(0, 1);
    launch_cast(call, Tensor::wrap(weight.device(), weight.dtype(), columns.shape(), address),
                columns);
    return;
  }
  if (format == Format::nf4) {
    copy_into(Tensor::wrap(weight.device(), DType::u8, weight.shape(), address), weight);
    return;
  }
  const Tensor blocks = fits(Layouts::rows, weight) ? weight : copy(weight);
  const QuantMatrix plain = QuantWeight(call, blocks, *format).matrix;
  launch(call, program("quant.cu", "pack", static_cast<int>(*format)),
         Grid::covering(plain.rows * plain.groups), PackArguments{address, plain});
}

Matrix matrix_of(const Tensor& weight) {
  const auto [row, column] = gpu::matrix_strides(weight);
  return {weight.data(), row, column};
}

Nf4Scales nf4_scales(const Call& call) {
  const ops::Nf4Scales scales(call);
  return {static_cast<const float*>(scales.absmax.data()), scales.block_size, scales.block_shift(),
          scales.low_first};
}

QuantWeight::QuantWeight(const Call& call, const Tensor& weight, Format format) {
  const auto [rows, groups, row_bytes, packed] = gpu::QuantRows(weight, format);
  matrix = {weight.data(), rows, groups, row_bytes};
  if (format != Format::nf4) {
    reader = text("Groups<{}, {}>", static_cast<int>(format), packed);
    return;
  }
  matrix.nf4 = nf4_scales(call);
  if (gpu::nf4_in_groups(call, weight)) reader = text("Nf4Groups<{}>", matrix.nf4.low_first);
}

void launch_decode(const Call& call, const QuantWeight& weight, DType to, DecodeArguments args) {
  args.weights = weight.matrix;
  args.fault = device_of(call).fault();
  launch(call,
         weight.reader.empty()
             ? program("nf4.cu", "nf4_decode", to)
             : program("quant.cu", "dequantize", weight.reader, to, aligned(args.out, 16)),
         {args.count, 128}, args);
}

}  // namespace stoker::cuda
