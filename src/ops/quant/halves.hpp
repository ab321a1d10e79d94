// f16 as bits. The CPU and NVRTC both compile this folder's headers, so they include nothing else.
#pragma once

namespace stoker::quant {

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

}  // namespace stoker::quant
