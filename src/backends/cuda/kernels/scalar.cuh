// The twelve dtypes, and conversions between them.
#pragma once

#include "backends/cuda/kernels/arguments.cuh"
#include "ops/quant/halves.hpp"

namespace stoker::cuda {

using f64 = double;
using f32 = float;
using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
// clang-format off
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct f8e4m3 { u8 bits; };
struct boolean { u8 bits; };

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;
template <bool kFirst, class A, class B> struct Choice { using Type = B; };
template <class A, class B> struct Choice<true, A, B> { using Type = A; };
template <bool kFirst, class A, class B> using Choose = typename Choice<kFirst, A, B>::Type;
// clang-format on

template <class T>
constexpr bool kInteger = kSame<T, u8> || kSame<T, i8> || kSame<T, i16> || kSame<T, i32> ||
                          kSame<T, u32> || kSame<T, i64>;

/// What arithmetic on T is done in.
template <class T>
using Wide = Choose<kInteger<T>, i64, Choose<kSame<T, f64>, f64, f32>>;

template <class To, class From>
To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

inline float infinity() { return __uint_as_float(0x7f800000); }
inline float not_a_number() { return __uint_as_float(0x7fc00000); }

template <class T>
Wide<T> widen(T x) {
  if constexpr (kSame<T, f16>) {
    return quant::from_half(x.bits);
  } else if constexpr (kSame<T, bf16>) {
    return __uint_as_float(u32{x.bits} << 16);
  } else if constexpr (kSame<T, f8e4m3>) {
    // Its bits, moved up, are an f16 that is 256 times too small.
    const u16 moved = (x.bits & 0x80) << 8 | (x.bits & 0x7f) << 7;
    return (x.bits & 0x7f) == 0x7f ? not_a_number() : quant::from_half(moved) * 256;
  } else if constexpr (kSame<T, boolean>) {
    return x.bits != 0;
  } else {
    return x;
  }
}

inline bf16 to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  bf16 rounded;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
  return rounded;
#else
  const u32 bits = __float_as_uint(x);
  return {u16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

/// In one instruction, where there is one.
inline u32 to_bf16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return to_bf16(low).bits | u32{to_bf16(high).bits} << 16;
#endif
}

inline f8e4m3 to_f8e4m3(float x, bool saturate) {
  const float magnitude = fabsf(x);
  const u32 bits = __float_as_uint(magnitude);
  u32 code = (bits - (120 << 23) + 0x7ffff + (bits >> 20 & 1)) >> 20;
  if (magnitude < 0x1p-6F) code = __float2uint_rn(magnitude * 512);
  if (code > 0x7e) code = saturate && x == x ? 0x7e : 0x7f;
  return {u8(code | (__float_as_uint(x) >> 24 & 0x80))};
}

/// From a wide type. Integers wrap, and floats become integers by truncation and clamping.
template <class T, class W>
T narrow(W x) {
  if constexpr (kSame<T, f16>) {
    return {quant::to_half(float(x))};
  } else if constexpr (kSame<T, bf16>) {
    return to_bf16(float(x));
  } else if constexpr (kSame<T, f8e4m3>) {
    return to_f8e4m3(float(x), false);
  } else if constexpr (kSame<T, boolean>) {
    return {x != 0};
  } else if constexpr (kInteger<T> && !kInteger<W>) {
    constexpr T kLowest = T(-1) < 0 ? T(u64{1} << (8 * sizeof(T) - 1)) : T(0);
    constexpr T kHighest = T(~kLowest);
    return x != x ? T(0) : x <= W(kLowest) ? kLowest : x >= W(kHighest) ? kHighest : T(x);
  } else {
    return T(x);
  }
}

inline Index read_index(const Scalars& indices, Index i) {
  i *= indices.stride;
  if (indices.type == Type::i64) return static_cast<const i64*>(indices.data)[i];
  const u32 word = static_cast<const u32*>(indices.data)[i];
  return indices.type == Type::u32 ? Index{word} : Index{i32(word)};
}

/// `offset` is in elements, with no stride applied.
template <class W>
W read_float_at(const Scalars& values, Index offset) {
  if (values.type == Type::f32) return static_cast<const f32*>(values.data)[offset];
  if (values.type == Type::f16) return widen(static_cast<const f16*>(values.data)[offset]);
  if (values.type == Type::bf16) return widen(static_cast<const bf16*>(values.data)[offset]);
  return W(static_cast<const f64*>(values.data)[offset]);
}

template <class W>
W read_float(const Scalars& values, Index i) {
  return read_float_at<W>(values, i * values.stride);
}

}  // namespace stoker::cuda
