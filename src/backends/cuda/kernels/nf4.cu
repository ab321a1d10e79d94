// Into and out of NF4, for any block size.
#include "backends/cuda/kernels/common.cuh"
#include "ops/quant/nf4.hpp"

namespace stoker::cuda {

/// Eight lanes share a block. As integers, magnitudes keep their order and NaN comes out on top.
template <class T>
void nf4_absmax(const Nf4EncodeArguments& args) {
  const Index size = args.scales.block_size;
  const Index blocks = args.count / size;
  await_inputs();
  for (Index first = grid_thread() / 32 * 4; first < blocks; first += grid_threads() / 8) {
    const Index block = min(first + lane() / 8, blocks - 1);
    u32 bits = 0;
    for (Index i = lane() % 8; i < size; i += 8) {
      bits = max(bits,
                 __float_as_uint(float(widen(*typed<T>(args.x, block * size + i)))) & 0x7fffffff);
    }
    bits = warp_reduce<8>(bits, Max{});
    if (lane() % 8 == 0 && first + lane() / 8 < blocks)
      *typed<u32>(args.scales.absmax, block) = bits;
  }
}

template <class T>
void nf4_codes(const Nf4EncodeArguments& args) {
  const Nf4Scales& scales = args.scales;
  await_inputs();
  for (Index i = grid_thread(); i < args.count / 2; i += grid_threads()) {
    u32 byte = 0;
    for (Index k = 2 * i; k < 2 * i + 2; ++k) {
      const float x = float(widen(*typed<T>(args.x, k)));
      byte |= quant::nf4_code(x, 1 / scales.absmax[k / scales.block_size])
              << quant::nf4_shift(k, scales.low_first);
    }
    *typed<u8>(args.out, i) = byte;
  }
}

/// A block decodes a row at a time.
template <class T>
void nf4_decode(const DecodeArguments& args) {
  const QuantMatrix& w = args.weights;
  const Index width = 2 * w.row_bytes;
  await_inputs();
  for (Index i = blockIdx.x; i < args.count; i += gridDim.x) {
    const Index row = args.ids.data ? read_index(args.ids, i) : args.first_row + i;
    if (row < 0 || row >= w.rows) {
      *args.fault = Fault::embedding;
      continue;
    }
    for (Index k = threadIdx.x; k < width; k += blockDim.x) {
      const Index at = row * width + k;
      const int code = *typed<u8>(w.data, at / 2) >> quant::nf4_shift(k, w.nf4.low_first) & 15;
      *typed<T>(args.out, i * width + k) =
          narrow<T>(quant::kNf4Book[code] * w.nf4.absmax[at / w.nf4.block_size]);
    }
  }
}

}  // namespace stoker::cuda
