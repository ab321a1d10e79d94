// Dense NF4 weights, as `matvec` reads them.
#pragma once

#include "backends/cuda/kernels/groups.cuh"

namespace stoker::cuda {

/// Against x as it lies. A group is 8 weights with one scale, in a matrix of fewer than
/// 2^32 groups whose block size is a power of two.
template <class X, bool kLowFirst>
class Nf4Product {
 public:
  static constexpr bool kPacked = false;  // The kernel before this one may write the scales.
  struct Weights {
    u32 codes;
    float scale;
  };
  using Activations = Vector<float, 8>;

  explicit Nf4Product(const MatvecArguments& args) : args_(args) {}

  Weights weights(Index row, int group) const {
    const QuantMatrix& w = args_.weights;
    const u32 at = u32(row) * u32(w.groups) + group;
    return {__ldcs(typed<u32>(w.data) + at), w.nf4.absmax[at >> (w.nf4.block_shift - 3)]};
  }

  void prepare(Index first_token, int /*tokens*/) {
    x_ = typed<X>(args_.x, first_token * args_.weights.groups * 8);
    if (threadIdx.x < 16) book()[threadIdx.x] = quant::kNf4Book[threadIdx.x];
    __syncthreads();
  }

  Activations activations(int token, int group) const {
    return widen(load<8>(x_ + (token * args_.weights.groups + group) * 8));
  }

  static float accumulate(const Weights& w, const Activations& x, float sum) {
    // Each byte of these is an entry's offset in the book.
    const u32 offsets[2] = {w.codes << 2 & 0x3c3c3c3c, w.codes >> 2 & 0x3c3c3c3c};
    float dot = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 offset = __byte_perm(offsets[i % 2 ^ !kLowFirst], 0, 0x4440 + i / 2);
      dot = fmaf(*typed<float>(typed<u8>(book()) + offset), x[i], dot);
    }
    return fmaf(dot, w.scale, sum);
  }

 private:
  static float* book() {
    __shared__ float entries[16];
    return entries;
  }

  const MatvecArguments& args_;
  const X* x_ = nullptr;
};

/// The same for any matrix. A group is the two weights of a byte.
template <class X>
class Nf4ByteProduct {
 public:
  static constexpr bool kPacked = false;
  using Weights = float2;
  using Activations = float2;

  explicit Nf4ByteProduct(const MatvecArguments& args) : args_(args) {}

  float2 weights(Index row, int group) const {
    const QuantMatrix& w = args_.weights;
    const Index at = row * w.groups + group;
    const auto weight = [&](int i) {
      const int code = *typed<u8>(w.data, at) >> quant::nf4_shift(i, w.nf4.low_first) & 15;
      return quant::kNf4Book[code] * w.nf4.absmax[block_of(w.nf4, 2 * at + i, 1)];
    };
    return {weight(0), weight(1)};
  }

  void prepare(Index first_token, int /*tokens*/) {
    x_ = typed<X>(args_.x, first_token * args_.weights.groups * 2);
  }

  float2 activations(int token, int group) const {
    const X* pair = x_ + (token * args_.weights.groups + group) * 2;
    return {widen(pair[0]), widen(pair[1])};
  }

  static float accumulate(float2 w, float2 x, float sum) {
    return fmaf(w.y, x.y, fmaf(w.x, x.x, sum));
  }

 private:
  const MatvecArguments& args_;
  const X* x_ = nullptr;
};

}  // namespace stoker::cuda
