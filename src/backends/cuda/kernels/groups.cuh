// Quantised weights as kernels see them: groups of 32 in one register form, whatever the format.
// A packed matrix stores that form, each field in a plane of its own so that a warp's loads are
// wide and contiguous. A plain matrix builds it from the blocks on the way.
#pragma once

#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/planes.cuh"
#include "ops/quant/nf4.hpp"

namespace stoker::cuda {

/// A linear code fills the top of a byte, whose spare low bits are 0. Bytes then come out by masks
/// alone. Codes for a book are nibbles in order, as `prmt` takes them.
struct Group {
  Vector<u32, 4> top;   ///< The bytes' top 4 bits, or 2 if they have fewer.
  Vector<u32, 4> rest;  ///< Their further bits, if any.
  u32 header;           ///< The block's d and m.
  u32 steps;            ///< Those of the group's one or two parts, then their offset steps.
};

/// `__dp4a`, which the first releases of NVRTC 12 declare but do not define.
inline int dot_bytes(int a, int b, int sum) {
  int result;
  asm volatile("dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
  return result;
}

/// Weights are read once, so they should not push activations out of the caches.
template <int kWords>
Vector<u32, kWords> load_streaming(const void* address) {
  using Words = Choose<kWords == 4, uint4, Choose<kWords == 2, uint2, u32>>;
  return bit_cast<Vector<u32, kWords>>(__ldcs(static_cast<const Words*>(address)));
}

/// Indexing registers by a variable would move them to memory.
inline u32 pick(const Vector<u32, 4>& words, int i) {
  return i == 0 ? words[0] : i == 1 ? words[1] : i == 2 ? words[2] : words[3];
}

/// `kFormat` is the number of a `Format`.
template <int kFormat, bool kIsPacked>
class Groups {
  static constexpr quant::Layout kLayout = quant::layout_at(kFormat);
  static constexpr int kBits = kLayout.codes.bits();
  static constexpr bool kHasBook = kLayout.has_book();

 public:
  static constexpr bool kPacked = kIsPacked;
  static constexpr bool kAffine = kLayout.affine;  ///< Bytes are then unsigned.
  static constexpr bool kHasSteps = kLayout.has_steps();
  static constexpr int kParts = 32 / kLayout.group;  ///< Each has its own steps.
  /// What a byte is worth, in values.
  static constexpr float kByteValue = kHasBook ? 1 : 1.0F / (1 << (8 - kBits));

  explicit Groups(const QuantMatrix& matrix) : matrix_(matrix) {}

  /// Group `index + beyond`. If `beyond` is a constant, of whole blocks, it costs no arithmetic.
  Group load(Index row, int index, int beyond = 0) const {
    if constexpr (!kPacked) return gather(row, index + beyond);
    Group group;
    const u32* top = field<Plane::top, u32>(row) + kTopBits * index;
    spread(load_streaming<kTopBits>(top + kTopBits * beyond), group.top);
    if constexpr (kRestBits > 0) {
      const u32* rest = field<Plane::rest, u32>(row) + kRestBits * index;
      spread(load_streaming<kRestBits>(rest + kRestBits * beyond), group.rest);
    }
    group.header =
        __ldcs(field<Plane::headers, Header>(row) + u32(index) / kPerBlock + beyond / kPerBlock);
    if constexpr (kHasSteps) group.steps = __ldcs(field<Plane::steps, Steps>(row) + index + beyond);
    return group;
  }

  void store(Index row, int index, const Group& group) const {
#pragma unroll
    for (int i = 0; i < kTopBits; ++i)
      field<Plane::top, u32>(row)[kTopBits * index + i] = group.top[i];
#pragma unroll
    for (int i = 0; i < kRestBits; ++i)
      field<Plane::rest, u32>(row)[kRestBits * index + i] = group.rest[i];
    if (index % kPerBlock == 0)
      field<Plane::headers, Header>(row)[index / kPerBlock] = group.header;
    if constexpr (kHasSteps) field<Plane::steps, Steps>(row)[index] = group.steps;
  }

  /// Calls `copy(offset, source, bytes)` for each plane of up to kCount groups from `first` on.
  /// They then lie as a row of kCount groups does. That is a multiple of 64, which keeps runs
  /// aligned.
  template <int kCount, class Copy>
  void for_each_run(Index row, u32 first, Copy copy) const {
    const u32 count = min(u32(matrix_.groups) - first, kCount);
    const auto copy_plane = [&]<int kKind>() {
      constexpr Plane kPlane(quant::layout_at(kFormat), kKind);
      if constexpr (kPlane.stage_bytes > 0) {
        copy(copy_bytes(kCount, kKind), field<kKind, u8>(row) + u32(kPlane.row_bytes(first)),
             kPlane.pitch(count));
      }
    };
    copy_plane.template operator()<Plane::top>();
    copy_plane.template operator()<Plane::rest>();
    copy_plane.template operator()<Plane::headers>();
    copy_plane.template operator()<Plane::steps>();
  }
  static constexpr int copy_bytes(int count, int planes = Plane::kKinds) {
    return pitches_before(quant::layout_at(kFormat), planes, count);
  }

  /// From a copy of part of a row. `locate(kind, offset)` finds a byte of that part in a plane.
  template <class Locate>
  static Group load_copy(int index, Locate locate) {
    Group group;
    spread(*typed<Vector<u32, kTopBits>>(locate(Plane::top, 4 * kTopBits * index)), group.top);
    if constexpr (kRestBits > 0) {
      spread(*typed<Vector<u32, kRestBits>>(locate(Plane::rest, 4 * kRestBits * index)),
             group.rest);
    }
    group.header = *typed<Header>(locate(Plane::headers, u32(index) / kPerBlock * sizeof(Header)));
    if constexpr (kHasSteps)
      group.steps = *typed<Steps>(locate(Plane::steps, index * sizeof(Steps)));
    return group;
  }

  /// The bytes of weights 4 * word to 4 * word + 3.
  static u32 bytes(const Group& group, int word) {
    if constexpr (kHasBook) {
      constexpr u64 kLow = kLayout.book.halves[0];
      constexpr u64 kHigh = kLayout.book.halves[1];
      const u32 codes = pick(group.top, word / 2);
      const u32 in_half = (codes & 0x77777777) >> word % 2 * 16;
      const u32 half = ((codes >> 1 & 0x44444444) | 0x32103210) >> word % 2 * 16;
      return permute(permute(u32(kLow), kLow >> 32, in_half),
                     permute(u32(kHigh), kHigh >> 32, in_half), half);
    }
    u32 result = (pick(group.top, word % kTopBits) << word / kTopBits * kTopBits) & kTopMask;
    if constexpr (kRestBits > 0) {
      const u32 moved = pick(group.rest, word % kRestBits) >> word / kRestBits * kRestBits;
      result |= (moved & kRestMask) << (8 - kBits);
    }
    return result;
  }

  /// Adds the products of those bytes with `x`. A book's lower half of entries goes to `lower`
  /// instead, as magnitudes: its halves are of opposite signs, and `prmt` gives 0 for a code in the
  /// other half, which saves choosing between them.
  static void add_dot(const Group& group, int word, u32 x, int& sum, int& lower) {
    if constexpr (kHasBook) {
      constexpr u64 kLow = magnitudes(0);
      constexpr u64 kHigh = magnitudes(8);
      const u32 codes = group.top[word / 2] >> word % 2 * 16;
      lower = dot_bytes(int(permute(u32(kLow), kLow >> 32, codes)), int(x), lower);
      sum = dot_bytes(int(permute(u32(kHigh), kHigh >> 32, codes ^ 0x8888)), int(x), sum);
    } else if (kHasLowNibbles && word >= 4) {
      lower = dot_bytes(int(group.top[word - 4] & 0x0f0f0f0f), int(x), lower);
    } else if constexpr (kAffine) {
      asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(bytes(group, word)), "r"(x));
    } else {
      sum = dot_bytes(int(bytes(group, word)), int(x), sum);
    }
  }
  static int whole_dot(int sum, int lower) {
    return kHasLowNibbles ? sum + 16 * lower : kUpperIsNegative ? lower - sum : sum - lower;
  }

  static float d(const Group& group) {
    constexpr quant::Layout kOwn = kLayout;
    return kOwn.d(group.header);
  }
  static float m(const Group& group) { return quant::Layout::m(group.header); }
  static int step(const Group& group, int part) {
    if constexpr (!kHasSteps) return 1;
    const u32 moved = group.steps >> kStepWidth * part;
    return kAffine ? int(moved & ((1 << kStepWidth) - 1)) : i8(moved);
  }
  static int offset_step(const Group& group, int part) {
    return kHasSteps ? step(group, kParts + part) : -1;
  }

  /// Weights 8 * eighth to 8 * eighth + 7, exactly.
  static Vector<float, 8> decode(const Group& group, int eighth) {
    const int part = eighth * kParts / 4;
    const float scale = d(group) * float(step(group, part)) * kByteValue;
    const float offset = kAffine ? m(group) * float(offset_step(group, part)) : 0;
    Vector<float, 8> weights;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // A byte under the exponent of 2^23 is a float at once, where a conversion is 8 times slower.
      const u32 word = bytes(group, 2 * eighth + i / 4) ^ (kAffine ? 0 : 0x80808080);
      const float biased = __uint_as_float(__byte_perm(word, 0x4b000000, 0x7540 + i % 4));
      weights[i] = fmaf(scale, biased - (kAffine ? 0x1p23F : 0x1p23F + 128), -offset);
    }
    return weights;
  }

 private:
  static constexpr int kPerBlock = kLayout.weights / 32;
  // A group has as many words of each kind as a code has bits.
  static constexpr int kTopBits = kBits < 4 ? 2 : 4;
  static constexpr int kRestBits = kBits - kTopBits;
  static constexpr u32 kTopMask = quant::in_each_byte(256 - (256 >> kTopBits));
  static constexpr u32 kRestMask = quant::in_each_byte((1 << kRestBits) - 1);
  static constexpr int kStepCount = kLayout.step_count() / kPerBlock;
  static constexpr int kStepWidth = kStepCount == 4 ? 4 : 8;

  /// Unsigned nibbles may stay in the bottom of their bytes, which saves a shift.
  static constexpr bool kHasLowNibbles = kAffine && kBits == 4 && kParts == 1;
  static constexpr bool kUpperIsNegative = kLayout.book[15] < 0;

  static constexpr u64 magnitudes(int first) {
    u64 all = 0;
    for (int i = 0; i < 8; ++i) {
      const int entry = quant::layout_at(kFormat).book[first + i];
      all |= u64(entry < 0 ? -entry : entry) << 8 * i;
    }
    return all;
  }

  template <int kBytes>
  using Unsigned = Choose<kBytes == 4, u32, Choose<kBytes == 2, u16, u8>>;
  using Header = Unsigned<kLayout.header_bytes()>;
  using Steps = Unsigned<quant::packed_step_bytes(kLayout)>;

  /// Unlike __byte_perm, it does not first mask the selector.
  static u32 permute(u32 low, u32 high, u32 selector) {
    u32 result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
    return result;
  }

  template <int kWords>
  static void spread(Vector<u32, kWords> words, Vector<u32, 4>& target) {
#pragma unroll
    for (int i = 0; i < 4; ++i) target[i] = words[i % kWords];
  }

  Group gather(Index row, int index) const {
    constexpr quant::Layout kOwn = kLayout;
    const u8* block =
        typed<u8>(matrix_.data, row * matrix_.row_bytes + Index{index / kPerBlock} * kOwn.bytes);
    const int g = u32(index) % kPerBlock;
    Group group{.header = kOwn.header(block)};
#pragma unroll
    for (int i = 0; i < kStepCount; ++i) {
      const int step = kOwn.step(block, i / kParts * kOwn.groups() + g * kParts + i % kParts);
      group.steps |= u32{u8(step)} << kStepWidth * i;
    }
#pragma unroll
    for (int word = 0; word < 8; ++word) {
      const u32 codes =
          kOwn.quad(kOwn.codes, block, 8 * g + word) ^ quant::in_each_byte(kOwn.codes.zero);
      if constexpr (kHasBook) {
        group.top[word / 2] |= __byte_perm(codes | codes >> 4, 0, 0x4420) << word % 2 * 16;
      } else {
        group.top[word % kTopBits] |=
            (codes << (8 - kBits) & kTopMask) >> word / kTopBits * kTopBits;
      }
      if constexpr (kRestBits > 0) {
        group.rest[word % kRestBits] |= (codes & kRestMask) << word / kRestBits * kRestBits;
      }
    }
    return group;
  }

  /// Where a row begins in a plane.
  template <int kKind, class T>
  T* field(Index row) const {
    constexpr quant::Layout kOwn = kLayout;
    constexpr Plane kPlane(kOwn, kKind);
    const u32 groups = matrix_.groups;
    const u8* plane = typed<u8>(matrix_.data, matrix_.rows * pitches_before(kOwn, kKind, groups));
    return typed<T>(plane + row * u32(kPlane.pitch(groups)));
  }

  const QuantMatrix& matrix_;
};

/// Of an index that counts runs of `run` weights through the whole matrix.
inline Index block_of(const Nf4Scales& scales, Index index, int run) {
  return scales.block_shift >= 0 ? index * run >> scales.block_shift
                                 : index * run / scales.block_size;
}

/// The same for NF4, which packing leaves as it is. It needs blocks of whole groups and codes that
/// are aligned to 16 bytes.
template <bool kLowFirst>
class Nf4Groups {
 public:
  explicit Nf4Groups(const QuantMatrix& matrix) : matrix_(matrix) {}

  Group load(Index row, int index) const {
    const Index at = row * matrix_.groups + index;
    return {.top = load_streaming<4>(typed<u32>(matrix_.data, 4 * at)),
            .header = __float_as_uint(matrix_.nf4.absmax[block_of(matrix_.nf4, at, 32)])};
  }

  static Vector<float, 8> decode(const Group& group, int eighth) {
    const u32 codes = pick(group.top, eighth);
    Vector<float, 8> weights;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 code = codes >> 4 * (kLowFirst ? i : i ^ 1) & 15;
      weights[i] = __ldg(&quant::kNf4Book[code]) * __uint_as_float(group.header);
    }
    return weights;
  }

 private:
  const QuantMatrix& matrix_;
};

}  // namespace stoker::cuda
