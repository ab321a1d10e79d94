// Quantised weights as kernels see them: groups of 32 in one register form, whatever the format.
// A packed matrix stores that form, each field in a plane of its own so that a warp's loads are
// wide and contiguous. A plain matrix builds it from the blocks on the way.
#pragma once

#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

/// A code fills the top of a byte, whose spare low bits are 0. Bytes then come out by masks alone.
struct Group {
  Vector<u32, 4> top;   ///< The bytes' top nibbles: weights 0-15 high, and 16-31 low.
  Vector<u32, 4> rest;  ///< Their further bits, if any.
  u32 block_scales;     ///< Shared by the 8 groups of a block of 256.
  u16 scales;
};

inline float half_at(u32 word, int index) { return quant::from_half(word >> 16 * index); }

/// How a format's scales are kept in a group. `scale` is that of the group's first or second half.
template <class Block>
struct Coding {
  static constexpr int kBits = sizeof(Block::q) * 8 / 32;
  static constexpr bool kOffset = false;
  static void keep_scales(const Block& block, int, Group& group) { group.scales = block.d; }
  static float scale(const Group& group, int) { return half_at(group.scales, 0); }
};

template <>
struct Coding<quant::Q4K> {
  static constexpr int kBits = 4;
  static constexpr bool kOffset = true;  ///< Codes are then unsigned.
  static void keep_scales(const quant::Q4K& block, int g, Group& group) {
    group.scales = block.scale_steps(g) | block.offset_steps(g) << 8;
    group.block_scales = block.d | u32{block.m} << 16;
  }
  static float scale(const Group& group, int) {
    return half_at(group.block_scales, 0) * (group.scales & 0xff);
  }
  static float offset(const Group& group) {
    return half_at(group.block_scales, 1) * (group.scales >> 8);
  }
};

template <>
struct Coding<quant::Q6K> {
  static constexpr int kBits = 6;
  static constexpr bool kOffset = false;
  static void keep_scales(const quant::Q6K& block, int g, Group& group) {
    group.scales = u8(block.c[2 * g]) | u8(block.c[2 * g + 1]) << 8;
    group.block_scales = block.d;
  }
  static float scale(const Group& group, int half) {
    return half_at(group.block_scales, 0) * i8(group.scales >> 8 * half);
  }
};

/// Weights are read once, so they should not push activations out of the caches.
template <int kWords>
Vector<u32, kWords> load_streaming(const void* address) {
  if constexpr (kWords == 4) {
    return bit_cast<Vector<u32, 4>>(__ldcs(static_cast<const uint4*>(address)));
  } else {
    return bit_cast<Vector<u32, 2>>(__ldcs(static_cast<const uint2*>(address)));
  }
}

template <class Block, bool kIsPacked>
class Groups {
 public:
  using Code = Coding<Block>;
  static constexpr bool kPacked = kIsPacked;
  static constexpr bool kTwoScales = Block::kGroup == 16;
  static constexpr int kRestBits = Code::kBits - 4;  ///< And so the words of `rest`.
  /// What a byte is worth, in codes.
  static constexpr float kByteValue = 1.0F / (1 << (8 - Code::kBits));

  explicit Groups(const QuantMatrix& matrix) : matrix_(matrix) {}

  Group load(Index row, int index) const {
    if constexpr (!kPacked) return gather(row, index);
    const Index at = row * matrix_.groups + index;
    Group group;
    group.top = load_streaming<4>(top() + 4 * at);
    if constexpr (kRestBits > 0) {
      const auto words = load_streaming<kRestBits>(rest() + kRestBits * at);
#pragma unroll
      for (int i = 0; i < kRestBits; ++i) group.rest[i] = words[i];
    }
    if constexpr (kPerBlock > 1) group.block_scales = __ldcs(block_scales() + u64(at) / kPerBlock);
    group.scales = __ldcs(scales() + at);
    return group;
  }

  void store(Index at, const Group& group) const {
    cuda::store(top() + 4 * at, group.top);
#pragma unroll
    for (int i = 0; i < kRestBits; ++i) rest()[kRestBits * at + i] = group.rest[i];
    if (kPerBlock > 1 && at % kPerBlock == 0) block_scales()[at / kPerBlock] = group.block_scales;
    scales()[at] = group.scales;
  }

  /// The bytes of weights 4 * word to 4 * word + 3.
  static u32 bytes(const Group& group, int word) {
    u32 result = (pick(group.top, word % 4) << word / 4 * 4) & 0xf0f0f0f0;
    if constexpr (kRestBits > 0) {
      const u32 moved = pick(group.rest, word % kRestBits) >> word / kRestBits * kRestBits;
      result |= (moved & 0x01010101 * ((1 << kRestBits) - 1)) << (4 - kRestBits);
    }
    return result;
  }

  /// Weights 8 * part to 8 * part + 7, exactly.
  static Vector<float, 8> decode(const Group& group, int part) {
    const float scale = Code::scale(group, part / 2) * kByteValue;
    float offset = 0;
    if constexpr (Code::kOffset) offset = Code::offset(group);
    Vector<float, 8> weights;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // A byte under the exponent of 2^23 is a float at once, where a conversion is 8 times slower.
      const u32 word = bytes(group, 2 * part + i / 4) ^ (Code::kOffset ? 0 : 0x80808080);
      const float biased = __uint_as_float(__byte_perm(word, 0x4b000000, 0x7540 + i % 4));
      weights[i] = fmaf(scale, biased - (Code::kOffset ? 0x1p23F : 0x1p23F + 128), -offset);
    }
    return weights;
  }

 private:
  static constexpr int kPerBlock = Block::kWeights / 32;

  /// Indexing registers by a variable would move them to memory.
  static u32 pick(const Vector<u32, 4>& words, int i) {
    return i == 0 ? words[0] : i == 1 ? words[1] : i == 2 ? words[2] : words[3];
  }

  Group gather(Index row, int index) const {
    const Block& block =
        typed<Block>(typed<u8>(matrix_.data, row * matrix_.row_bytes))[index / kPerBlock];
    const int g = u32(index) % kPerBlock;
    Group group{};
    Code::keep_scales(block, g, group);
#pragma unroll
    for (int e = 0; e < 32; ++e) {
      const u32 code = block.code(32 * g + e) & ((1 << Code::kBits) - 1);
      const int word = e / 4;
      const int shift = e % 4 * 8;
      group.top[word % 4] |= code >> kRestBits << (shift + 4 - word / 4 * 4);
      if constexpr (kRestBits > 0) {
        group.rest[word % kRestBits] |= (code & ((1 << kRestBits) - 1))
                                        << (shift + word / kRestBits * kRestBits);
      }
    }
    return group;
  }

  Index count() const { return matrix_.rows * matrix_.groups; }
  u32* top() const { return typed<u32>(matrix_.data); }
  u32* rest() const { return top() + 4 * count(); }
  u32* block_scales() const { return rest() + kRestBits * count(); }
  u16* scales() const {
    return typed<u16>(block_scales() + (kPerBlock > 1 ? count() / kPerBlock : 0));
  }

  const QuantMatrix& matrix_;
};

}  // namespace stoker::cuda
