// What a printed formula calls. Most are CUDA's own functions, which are within 4 ULP.
#pragma once

#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

inline f32 from_bits(u32 bits) { return bit_cast<f32>(bits); }
inline f64 from_bits(unsigned long bits) { return bit_cast<f64>(bits); }

template <class T>
using Unsigned = Choose<sizeof(T) == 8, u64, u32>;

// clang-format off
// Integers wrap.
template <class T> T op_add(T a, T b) { return Unsigned<T>(a) + Unsigned<T>(b); }
template <class T> T op_sub(T a, T b) { return Unsigned<T>(a) - Unsigned<T>(b); }
template <class T> T op_mul(T a, T b) { return Unsigned<T>(a) * Unsigned<T>(b); }
template <class T> T op_fma(T a, T b, T c) { return op_add(op_mul(a, b), c); }
template <class T> T op_neg(T x) { if constexpr (kInteger<T>) return op_sub<T>(0, x); else return -x; }
template <class T> T op_abs(T x) { if constexpr (kInteger<T>) return x < 0 ? op_neg(x) : x; else return fabs(x); }

// The intrinsics are never contracted.
inline f32 op_add(f32 a, f32 b) { return __fadd_rn(a, b); }
inline f32 op_sub(f32 a, f32 b) { return __fsub_rn(a, b); }
inline f32 op_mul(f32 a, f32 b) { return __fmul_rn(a, b); }
inline f32 op_fma(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
inline f64 op_add(f64 a, f64 b) { return __dadd_rn(a, b); }
inline f64 op_sub(f64 a, f64 b) { return __dsub_rn(a, b); }
inline f64 op_mul(f64 a, f64 b) { return __dmul_rn(a, b); }
inline f64 op_fma(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }

template <class T> T op_relu(T x) { return x < 0 ? 0 : x; }
template <class T> T op_less(T a, T b) { return a < b ? 1 : 0; }
template <class T> T op_less_equal(T a, T b) { return a <= b ? 1 : 0; }
template <class T> T op_equal(T a, T b) { return a == b ? 1 : 0; }
template <class T> T op_select(T condition, T a, T b) { return condition != 0 ? a : b; }
template <class T> T op_minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T op_maximum(T a, T b) { return a > b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
inline f32 op_minimum(f32 a, f32 b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
inline f32 op_maximum(f32 a, f32 b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif

template <class T> T op_div(T a, T b) { return a / b; }
template <class T> T op_sqrt(T x) { return sqrt(x); }
template <class T> T op_rsqrt(T x) { return rsqrt(x); }
template <class T> T op_floor(T x) { return floor(x); }
template <class T> T op_ceil(T x) { return ceil(x); }
template <class T> T op_round(T x) { return rint(x); }
template <class T> T op_exp(T x) { return exp(x); }
template <class T> T op_expm1(T x) { return expm1(x); }
template <class T> T op_log(T x) { return log(x); }
template <class T> T op_log1p(T x) { return log1p(x); }
template <class T> T op_sin(T x) { return sin(x); }
template <class T> T op_cos(T x) { return cos(x); }
template <class T> T op_tanh(T x) { return tanh(x); }
template <class T> T op_erf(T x) { return erf(x); }
template <class T> T op_pow(T a, T b) { return pow(a, b); }
inline f64 op_sigmoid(f64 x) { return 1 / (1 + exp(-x)); }
inline f64 op_normal_cdf(f64 x) { return normcdf(x); }
inline f32 op_to_f16(f32 x) { return widen(narrow<f16>(x)); }
// clang-format on

/// The driver looks for integer divisors of 0.
template <class T>
T op_remainder(T a, T b) {
  T r = 0;
  if constexpr (!kInteger<T>) {
    r = fmod(a, b);
  } else if (b != 0 && b != -1) {
    r = a % b;
  }
  return r != 0 && (r < 0) != (b < 0) ? op_add(r, b) : r;
}

// A bf16 kernel falls behind memory at about 16 instructions an element, so these two use the
// hardware's approximations, which are good to 2 ULP.

inline f32 quick_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline f32 quick_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The coefficients begin with the constant.
template <class... Rest>
f32 polynomial(f32 x, f32 first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return op_fma(polynomial(x, rest...), x, first);
  }
}

inline f32 op_sigmoid(f32 x) { return quick_reciprocal(1 + expf(-x)); }

inline f32 op_normal_cdf(f32 x) {
  // A weighted fit of log2 of the tail, which falls without bound.
  const f32 tail = quick_exp2(polynomial(fabsf(x), -1.0F, -1.15111315F, -0.459144831F,
                                         -0.0526782833F, 0.00731639471F, -0.000325018627F,
                                         -0.000109988738F, 2.35989901e-05F, -1.53315978e-06F));
  return x < 0 ? tail : 1 - tail;
}

inline f32 op_to_bf16(f32 x) { return bit_cast<f32>(to_bf16_pair(0, x)); }

}  // namespace stoker::cuda
