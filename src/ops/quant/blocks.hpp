// The quantised formats, each a layout and a decoder. The CPU and NVRTC both compile this folder's
// headers, so they include nothing else.
#pragma once

namespace stoker::quant {

using Byte = unsigned char;
using HalfBits = unsigned short;

inline float from_half(HalfBits half) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
#else
  const unsigned magnitude = half & 0x7fffU;
  const float shifted = __builtin_bit_cast(float, (magnitude << 13U) + (112U << 23U));
  float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F : shifted;
  if (magnitude >= 0x7c00U) value = __builtin_bit_cast(float, magnitude << 13U | 0x7f800000U);
  return (half & 0x8000U) != 0 ? -value : value;
#endif
}

/// To nearest, ties to even.
inline HalfBits to_half(float value) {
#ifdef __CUDA_ARCH__
  HalfBits half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
#else
  const auto word = __builtin_bit_cast(unsigned, value);
  const unsigned magnitude = word & 0x7fffffffU;
  unsigned half = (magnitude - (112U << 23U) + 0xfffU + (magnitude >> 13U & 1U)) >> 13U;
  // At 0.5 an f32's last bit is worth the least subnormal half, so the addition does the rounding.
  if (magnitude < 113U << 23U) {
    half = __builtin_bit_cast(unsigned, __builtin_bit_cast(float, magnitude) + 0.5F) - 0x3f000000U;
  }
  if (magnitude >= 143U << 23U) half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  return static_cast<HalfBits>(half | (word >> 16U & 0x8000U));
#endif
}

inline int bits(int value, int offset, int count) { return value >> offset & ((1 << count) - 1); }

// In every format, weight e of a block is scale(g) * code(e) - offset(g), with g = e / kGroup.
// Only that subtraction rounds. Blocks are aligned to 2 bytes.

struct Q4_0 {  // NOLINT(readability-identifier-naming): GGUF's name
  static constexpr int kWeights = 32;
  static constexpr int kGroup = 32;
  HalfBits d;
  Byte q[16];

  [[nodiscard]] int code(int e) const { return bits(q[e % 16], e / 16 * 4, 4) - 8; }
  [[nodiscard]] float scale(int /*g*/) const { return from_half(d); }
  [[nodiscard]] static float offset(int /*g*/) { return 0; }
};

struct Q8_0 {  // NOLINT(readability-identifier-naming)
  static constexpr int kWeights = 32;
  static constexpr int kGroup = 32;
  HalfBits d;
  signed char q[32];

  [[nodiscard]] int code(int e) const { return q[e]; }
  [[nodiscard]] float scale(int /*g*/) const { return from_half(d); }
  [[nodiscard]] static float offset(int /*g*/) { return 0; }
};

struct Q4K {
  static constexpr int kWeights = 256;
  static constexpr int kGroup = 32;
  HalfBits d;
  HalfBits m;
  Byte c[12];
  Byte q[128];

  [[nodiscard]] int code(int e) const { return bits(q[e / 64 * 32 + e % 32], e / 32 % 2 * 4, 4); }
  /// The 6-bit multiples of d and of m that a group uses.
  [[nodiscard]] int scale_steps(int g) const {
    return g < 4 ? bits(c[g], 0, 6) : bits(c[g + 4], 0, 4) + 16 * bits(c[g - 4], 6, 2);
  }
  [[nodiscard]] int offset_steps(int g) const {
    return g < 4 ? bits(c[g + 4], 0, 6) : bits(c[g + 4], 4, 4) + 16 * bits(c[g], 6, 2);
  }
  [[nodiscard]] float scale(int g) const {
    return from_half(d) * static_cast<float>(scale_steps(g));
  }
  [[nodiscard]] float offset(int g) const {
    return from_half(m) * static_cast<float>(offset_steps(g));
  }
};

struct Q6K {
  static constexpr int kWeights = 256;
  static constexpr int kGroup = 16;
  Byte q[128];
  Byte h[64];
  signed char c[16];
  HalfBits d;

  [[nodiscard]] int code(int e) const {
    const int low = bits(q[e / 128 * 64 + e % 64], e / 64 % 2 * 4, 4);
    const int high = bits(h[e / 128 * 32 + e % 32], e / 32 % 4 * 2, 2);
    return low + 16 * high - 32;
  }
  [[nodiscard]] float scale(int g) const { return from_half(d) * static_cast<float>(c[g]); }
  [[nodiscard]] static float offset(int /*g*/) { return 0; }
};

static_assert(sizeof(Q4_0) == 18 && sizeof(Q8_0) == 34 && sizeof(Q4K) == 144 && sizeof(Q6K) == 210);

template <class Block>
float weight(const Block& block, int e) {
  const int g = e / Block::kGroup;
  return block.scale(g) * static_cast<float>(block.code(e)) - block.offset(g);
}

}  // namespace stoker::quant
