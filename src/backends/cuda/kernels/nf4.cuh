// Dense NF4 weights, as `matvec` reads them.
#pragma once

#include "backends/cuda/kernels/groups.cuh"

namespace stoker::cuda {

/// A group is kWords words of 8 codes with one scale, in a matrix of fewer than 2^32 groups whose
/// block size is a power of two. One word meets x as it lies. Four need fewer loads, but their runs
/// of x lie too far apart for a warp, and so come from shared memory.
template <class X, bool kLowFirst, int kWords>
class Nf4Product {
 public:
  static constexpr bool kPacked = false;  // The kernel before this one may write the scales.
  struct Weights {
    Vector<u32, kWords> codes;
    float scale;
  };
  using Run = Vector<float, 4>;
  struct Activations {
    Run runs[2 * kWords];
  };

  explicit Nf4Product(const MatvecArguments& args) : args_(args) {}

  Weights weights(Index row, int group, int beyond) const {
    group += beyond;
    const QuantMatrix& w = args_.weights;
    const u32 at = u32(row) * u32(w.groups) + group;
    return {load_streaming<kWords>(typed<Vector<u32, kWords>>(w.data) + at),
            w.nf4.absmax[at >> (w.nf4.block_shift - (kWords == 4 ? 5 : 3))]};
  }

  template <class Meanwhile>
  void prepare(const void* x, Index first_token, int tokens, Meanwhile /*meanwhile*/) {
    x_ = typed<X>(x, first_token * args_.weights.groups * 8 * kWords);
    if constexpr (kWords == 4) {
      for (int i = threadIdx.x; i < tokens * args_.weights.groups * 8; i += blockDim.x) {
        staged_run(i / 8, i % 8) = widen(load<4>(x_ + 4 * i));
      }
    }
    for (int i = threadIdx.x; i < 256 * kCopies; i += blockDim.x) {
      const float low = quant::kNf4Book[i / kCopies % 16];
      const float high = quant::kNf4Book[i / kCopies / 16];
      pairs()[i] = kLowFirst ? float2{low, high} : float2{high, low};
    }
    __syncthreads();
  }

  Activations activations(int token, int group) const {
    const int at = token * args_.weights.groups + group;
    if constexpr (kWords == 1) {
      return bit_cast<Activations>(widen(load<8>(x_ + at * 8)));
    } else {
      Activations x;
#pragma unroll
      for (int i = 0; i < 8; ++i) x.runs[i] = staged_run(at, i);
      return x;
    }
  }

  static float accumulate(const Weights& w, const Activations& x, float sum) {
    const u32 own = threadIdx.x % kCopies * sizeof(float2);
    float dot = 0;
#pragma unroll
    for (int i = 0; i < 4 * kWords; ++i) {
      const u32 byte = __byte_perm(w.codes[i / 4], 0, 0x4440 + i % 4);
      const float2 pair = *typed<float2>(typed<u8>(pairs()) + (byte * (kCopies * 8) + own));
      const Run& run = x.runs[i / 2];
      dot = fmaf(pair.y, run[i % 2 * 2 + 1], fmaf(pair.x, run[i % 2 * 2], dot));
    }
    return fmaf(dot, w.scale, sum);
  }

 private:
  static constexpr int kCopies = kNf4TableBytes / (256 * sizeof(float2));

  /// The two entries of each byte, in a copy for each lane of a half warp, which meet in no bank.
  static float2* pairs() {
    extern __shared__ Vector<u32, 4> shared[];
    return reinterpret_cast<float2*>(shared);
  }
  /// Neighbouring groups keep their runs in different orders, for the same reason.
  static Run& staged_run(int group, int run) {
    return reinterpret_cast<Run*>(pairs() + 256 * kCopies)[8 * group + (run ^ group % 8)];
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

  float2 weights(Index row, int group, int beyond) const {
    group += beyond;
    const QuantMatrix& w = args_.weights;
    const Index at = row * w.groups + group;
    const auto weight = [&](int i) {
      const int code = *typed<u8>(w.data, at) >> quant::nf4_shift(i, w.nf4.low_first) & 15;
      return quant::kNf4Book[code] * w.nf4.absmax[block_of(w.nf4, 2 * at + i, 1)];
    };
    return {weight(0), weight(1)};
  }

  template <class Meanwhile>
  void prepare(const void* x, Index first_token, int /*tokens*/, Meanwhile /*meanwhile*/) {
    x_ = typed<X>(x, first_token * args_.weights.groups * 2);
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
