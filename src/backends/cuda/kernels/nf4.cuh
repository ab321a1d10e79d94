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
    for (int i = threadIdx.x; i < 256 * kCopies; i += blockDim.x) {
      const float low = quant::kNf4Book[i / kCopies % 16];
      const float high = quant::kNf4Book[i / kCopies / 16];
      pairs()[i] = kLowFirst ? float2{low, high} : float2{high, low};
    }
    __syncthreads();
  }

  Activations activations(int token, int group) const {
    return widen(load<8>(x_ + (token * args_.weights.groups + group) * 8));
  }

  static float accumulate(const Weights& w, const Activations& x, float sum) {
    const u32 own = threadIdx.x % kCopies * sizeof(float2);
    float dot = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 offset = ((i == 0 ? w.codes << 7 : w.codes >> (8 * i - 7)) & 0x7f80) | own;
      const float2 pair = *typed<float2>(typed<u8>(pairs()) + offset);
      dot = fmaf(pair.y, x[2 * i + 1], fmaf(pair.x, x[2 * i], dot));
    }
    return fmaf(dot, w.scale, sum);
  }

 private:
  static constexpr int kCopies = 16;

  /// The two entries of each byte, in a copy for each lane of a half warp, which meet in no bank.
  static float2* pairs() {
    __shared__ float2 entries[256 * kCopies];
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
