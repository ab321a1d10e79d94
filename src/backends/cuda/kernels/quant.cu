// Into and out of quantised form.
#include "backends/cuda/kernels/groups.cuh"
#include "ops/quant/encode.hpp"

namespace stoker::cuda {

template <class Block, class T>
void quantize(const EncodeArguments& args) {
  await_inputs();
  for (Index i = grid_thread(); i < args.blocks; i += grid_threads()) {
    float x[Block::kWeights];
    for (int e = 0; e < Block::kWeights; ++e) {
      x[e] = float(widen(*typed<T>(args.x, i * Block::kWeights + e)));
    }
    Block block;
    quant::encode(x, block);
    *typed<Block>(args.out, i) = block;
  }
}

template <class Block>
void pack(const PackArguments& args) {
  const QuantMatrix& plain = args.weights;
  const QuantMatrix packed{args.out, plain.rows, plain.groups, 0};
  await_inputs();
  for (Index i = grid_thread(); i < plain.rows * plain.groups; i += grid_threads()) {
    Groups<Block, true>(packed).store(
        i, Groups<Block, false>(plain).load(i / plain.groups, i % plain.groups));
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
