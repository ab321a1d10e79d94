// Warp-wide matrix instructions and asynchronous copies, from compute capability 8.0.
//
// In a 16-row fragment a lane holds rows lane / 4 and 8 + lane / 4, and in each run of 8 columns
// the pair that begins at 2 * (lane % 4).
#pragma once

#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <class Half>
u32 pack_halves(float low, float high) {
  u32 pair;
  if constexpr (kSame<Half, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// c [16, 8] += a [16, 16] times b [16, 8].
template <class Half>
void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define STOKER_MMA(type)                                           \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<Half, f16>) {
    STOKER_MMA("f16");
  } else {
    STOKER_MMA("bf16");
  }
#undef STOKER_MMA
}

/// Four 8 x 8 matrices. Lanes 8i to 8i + 7 name the rows of matrix i.
template <bool kTransposed>
Vector<u32, 4> load_matrices(const void* row) {
  Vector<u32, 4> m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row)));
  }
  return m;
}

/// From compute capability 9.0.
inline void store_matrices(void* row, const Vector<u32, 4>& m) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(shared_address(row)),
      "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
      : "memory");
}

/// Starts copying 16 bytes to shared memory; zeros, with nothing read, unless `live`.
inline void copy_async(void* target, const void* source, bool live) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(live ? 16 : 0)
               : "memory");
}

/// Every thread must call it. All copies started so far can then be read.
inline void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

}  // namespace stoker::cuda
