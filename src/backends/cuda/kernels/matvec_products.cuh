// How a matrix-vector kernel loads and multiplies float and quantised weights.
#pragma once

#include "backends/cuda/kernels/groups.cuh"

namespace stoker::cuda {

/// Float weights, 8 to a group, against x as it is. With `kStages` that is first copied to shared
/// memory, where its reads do not queue behind those of the weights.
template <class X, class Weight, bool kIsPacked, bool kStages>
class FloatProduct {
 public:
  static constexpr bool kPacked = kIsPacked;
  using Weights = Vector<Vector<u32, 4>, sizeof(Weight) / 2>;
  using Activations = Vector<float, 8>;

  explicit FloatProduct(const MatvecArguments& args) : args_(args) {}

  Weights weights(Index row, int group, int beyond) const {
    const Weights* source =
        typed<Weights>(typed<u8>(args_.weights.data, row * args_.weights.row_bytes), group) +
        beyond;
    Weights loaded;
#pragma unroll
    for (int i = 0; i < sizeof(Weight) / 2; ++i) loaded[i] = load_streaming<4>(&(*source)[i]);
    return loaded;
  }

  /// These three are for `HeadStart`, as in `Groups`.
  static constexpr int copy_bytes(int groups) { return groups * sizeof(Weights); }
  template <int kCount, class Copy>
  void for_each_run(Index row, int first, Copy copy) const {
    copy(0, typed<u8>(args_.weights.data, row * args_.weights.row_bytes + copy_bytes(first)),
         copy_bytes(min(int(args_.weights.groups) - first, kCount)));
  }
  template <int kCount>
  static Weights copied(const u8* copy, int index) {
    return *typed<Weights>(copy, index);
  }

  template <class Meanwhile>
  void prepare(const void* x, Index first_token, int tokens, Meanwhile meanwhile) {
    x_ = typed<X>(x, first_token * args_.weights.groups * 8);
    if constexpr (kStages) {
      x_ = staged(x_, tokens * int(args_.weights.groups) * sizeof(X) / 2, meanwhile);
    } else {
      meanwhile();
    }
  }

  Activations activations(int token, int group) const {
    return widen(load<8>(x_ + (token * args_.weights.groups + group) * 8));
  }

  static float accumulate(const Weights& weights, const Activations& x, float sum) {
    const auto w = widen(bit_cast<Vector<Weight, 8>>(weights));
#pragma unroll
    for (int i = 0; i < 8; ++i) sum = fmaf(w[i], x[i], sum);
    return sum;
  }

 private:
  template <class Meanwhile>
  static const X* staged(const X* x, int count, Meanwhile meanwhile) {
    using Unit = Vector<u32, 4>;
    extern __shared__ Unit shared[];
    constexpr int kInFlight = 4;
    for (int base = 0; base < count; base += kInFlight * blockDim.x) {
      const int first = base + threadIdx.x;
      Unit units[kInFlight];
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        if (first + n * blockDim.x < count) units[n] = *typed<Unit>(x, first + n * blockDim.x);
      }
      meanwhile();
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        if (first + n * blockDim.x < count) shared[first + n * blockDim.x] = units[n];
      }
    }
    __syncthreads();
    return typed<X>(shared);
  }

  const MatvecArguments& args_;
  const X* x_ = nullptr;
};

/// Quantised weights against x in 8 bits. Each block rounds x for itself, in shared memory, which
/// costs less than a launch that would do it once.
template <class X, class Source>
class QuantProduct {
 public:
  static constexpr bool kPacked = Source::kPacked;
  using Weights = Group;
  struct alignas(8) Totals {
    float scale;  ///< Of a code times a weight's byte.
    int sums;     ///< Of the codes, or with two parts, of each part's in 16 bits.
  };
  struct Activations {
    Vector<u32, 4> halves[2];
    Totals totals;
  };

  explicit QuantProduct(const MatvecArguments& args)
      : args_(args), source_(args.weights), groups_(args.weights.groups) {}

  Group weights(Index row, int group, int beyond) const { return source_.load(row, group, beyond); }

  static constexpr int copy_bytes(int groups) { return Source::copy_bytes(groups); }
  template <int kCount, class Copy>
  void for_each_run(Index row, int first, Copy copy) const {
    source_.template for_each_run<kCount>(row, first, copy);
  }
  template <int kCount>
  static Group copied(const u8* copy, int index) {
    return Source::load_copy(index, [copy](int kind, int offset) {
      return copy + Source::copy_bytes(kCount, kind) + offset;
    });
  }

  template <class Meanwhile>
  void prepare(const void* all, Index first_token, int tokens, Meanwhile meanwhile) {
    extern __shared__ Vector<u32, 4> shared[];
    count_ = tokens * groups_;
    codes_ = shared;
    totals_ = reinterpret_cast<Totals*>(shared + 2 * count_);
    const X* x = typed<X>(all, first_token * groups_ * 32);
    // Four lanes share a group. All of a warp's take part in each round, for the shuffles.
    constexpr int kInFlight = 4;
    for (int round = 0; round < 4 * count_; round += kInFlight * blockDim.x) {
      const int base = round + warp() * 32;
      Vector<X, 8> values[kInFlight];
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        const int part = base + n * blockDim.x + lane();
        values[n] = part < 4 * count_ ? load<8>(x + 8 * part) : Vector<X, 8>{};
      }
      meanwhile();
#pragma unroll
      for (int n = 0; n < kInFlight; ++n) {
        const int first = base + n * blockDim.x;
        if (first < 4 * count_) round_part(first + lane(), widen(values[n]));
      }
    }
    __syncthreads();
  }

  Activations activations(int token, int group) const {
    const int at = token * groups_ + group;
    return {{codes_[at], codes_[count_ + at]}, totals_[at]};
  }

  static float accumulate(const Group& group, const Activations& x, float sum) {
    int dots[Source::kParts] = {};
    int lower = 0;
#pragma unroll
    for (int word = 0; word < 8; ++word) {
      Source::add_dot(group, word, x.halves[word / 4][word % 4], dots[word * Source::kParts / 8],
                      lower);
    }
    int product = 0;
    int offset = 0;
#pragma unroll
    for (int part = 0; part < Source::kParts; ++part) {
      product += Source::step(group, part) * Source::whole_dot(dots[part], lower);
      const int codes = Source::kParts == 1 ? x.totals.sums : i16(x.totals.sums >> 16 * part);
      if constexpr (Source::kAffine) offset += Source::offset_step(group, part) * codes;
    }
    float total = __fmul_rn(Source::d(group), product);
    if constexpr (Source::kAffine) {
      // One part's sum comes in the bytes' unit. Two would not fit.
      const float m = Source::m(group) * (Source::kParts == 1 ? 1 : 1 / Source::kByteValue);
      total = fmaf(-m, offset, total);
    }
    return fmaf(total, x.totals.scale, sum);
  }

 private:
  void round_part(int part, const Vector<float, 8>& x) {
    // As integers, magnitudes keep their order and NaN comes out on top.
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) bits = max(bits, __float_as_uint(fabsf(x[i])));
    const float largest = __uint_as_float(warp_reduce<4>(bits, Max{}));
    const float per_step = largest > 0x1p-120F ? __fdividef(127, largest) : 0;

    Vector<u32, 2> codes;
    int sum = 0;
#pragma unroll
    for (int word = 0; word < 2; ++word) {
      // Adding 1.5 * 2^23 rounds, and leaves the integer in the low byte.
      const auto code = [&](int i) {
        return __float_as_uint(fmaf(x[4 * word + i], per_step, 0x1.8p23F));
      };
      codes[word] = __byte_perm(__byte_perm(code(0), code(1), 0x40),
                                __byte_perm(code(2), code(3), 0x40), 0x5410);
      sum = dot_bytes(int(codes[word]), 0x01010101, sum);
    }
    if constexpr (Source::kAffine) {
      sum = warp_reduce<2>(sum, Sum{});
      const int other = shuffle_xor(sum, 2);
      sum = Source::kParts == 1 ? (sum + other) * int(1 / Source::kByteValue)
                                : __byte_perm(sum, other, 0x5410);
    }

    const int group = part / 4;
    if (group >= count_) return;
    store(&codes_[part / 2 % 2 * count_ + group][part % 2 * 2], codes);
    if (part % 4 == 0) totals_[group] = {largest * (Source::kByteValue / 127), sum};
  }

  const MatvecArguments& args_;
  Source source_;
  int groups_;
  int count_ = 0;
  Vector<u32, 4>* codes_ = nullptr;  ///< All first halves, then all second halves.
  Totals* totals_ = nullptr;
};

}  // namespace stoker::cuda
