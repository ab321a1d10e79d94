// Into and out of quantised form.
#include "backends/cuda/kernels/groups.cuh"
#include "ops/quant/encode.hpp"

namespace stoker::cuda {

template <int kFormat, class T>
void quantize(const EncodeArguments& args) {
  constexpr quant::Layout kLayout = quant::layout_at(kFormat);
  await_inputs();
  for (Index i = grid_thread(); i < args.blocks; i += grid_threads()) {
    float x[kLayout.weights];
    for (int e = 0; e < kLayout.weights; ++e) {
      x[e] = float(widen(*typed<T>(args.x, i * kLayout.weights + e)));
    }
    quant::Parts parts;
    quant::choose(kLayout, x, parts);
    u8 block[kLayout.bytes];
    quant::assemble(kLayout, parts, block);
    for (int at = 0; at < kLayout.bytes; ++at)
      *typed<u8>(args.out, i * kLayout.bytes + at) = block[at];
  }
}

template <int kFormat>
void pack(const PackArguments& args) {
  const QuantMatrix& plain = args.weights;
  const QuantMatrix packed{args.out, plain.rows, plain.groups, 0};
  await_inputs();
  for (Index i = grid_thread(); i < plain.rows * plain.groups; i += grid_threads()) {
    const Index row = i / plain.groups;
    const int index = i % plain.groups;
    Groups<kFormat, true>(packed).store(row, index, Groups<kFormat, false>(plain).load(row, index));
  }
}

/// A block decodes a row at a time. Four threads share a group, so that a warp's stores are
/// contiguous.
template <class Weights, class T, bool kAligned>
void dequantize(const DecodeArguments& args) {
  constexpr int kInFlight = 4;
  const Weights weights(args.weights);
  const int parts = args.weights.groups * 4;
  await_inputs();
  for (Index i = blockIdx.x; i < args.count; i += gridDim.x) {
    const Index row = args.ids.data ? read_index(args.ids, i) : args.first_row + i;
    if (row < 0 || row >= args.weights.rows) {
      *args.fault = Fault::embedding;
      continue;
    }
    const Line<T, 8, kAligned> out{typed<T>(args.out, i * parts * 8), Index{parts} * 8};
    for (int first = threadIdx.x; first < parts; first += kInFlight * blockDim.x) {
      Group groups[kInFlight];
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        groups[n] = weights.load(row, min(first + n * int(blockDim.x), parts - 1) / 4);
      }
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        out.write(Index{first + n * int(blockDim.x)} * 8,
                  narrow<T>(Weights::decode(groups[n], threadIdx.x % 4)));
      }
    }
  }
}

}  // namespace stoker::cuda
