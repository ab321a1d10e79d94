// Hopper's products by a warpgroup of four warps. A warp holds 16 rows of the left operand and of
// the sums, laid out as in mma.cuh.
#pragma once

#include "backends/cuda/kernels/bulk_copy.cuh"

namespace stoker::cuda {

/// Names an operand in shared memory, in swizzled panels whose rows take 128 bytes.
inline u64 panel_descriptor(u32 address, u32 panel_bytes) {
  constexpr u64 kSwizzle = u64{1} << 62;
  constexpr u64 kEightRows = u64{1024 / 16} << 32;
  return kSwizzle | kEightRows | (panel_bytes / 16 << 16 | address / 16 % 0x4000);
}

/// The same operand from some bytes on. Nothing carries into the upper word.
inline u64 advanced(u64 descriptor, u32 bytes) {
  return descriptor >> 32 << 32 | (u32(descriptor) + bytes / 16);
}

// clang-format off
#define STOKER_SUMS_4(n) "+f"(c[n]), "+f"(c[n + 1]), "+f"(c[n + 2]), "+f"(c[n + 3])
#define STOKER_SUMS_8(n) STOKER_SUMS_4(n), STOKER_SUMS_4(n + 4)
#define STOKER_SUMS_16(n) STOKER_SUMS_8(n), STOKER_SUMS_8(n + 8)
#define STOKER_SUMS_32(n) STOKER_SUMS_16(n), STOKER_SUMS_16(n + 16)
#define STOKER_SUMS_64(n) STOKER_SUMS_32(n), STOKER_SUMS_32(n + 32)
#define STOKER_SUMS_128(n) STOKER_SUMS_64(n), STOKER_SUMS_64(n + 64)
#define STOKER_TEN(n) ",%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9"
#define STOKER_FIRST_4 "%0,%1,%2,%3"
#define STOKER_FIRST_8 STOKER_FIRST_4 ",%4,%5,%6,%7"
#define STOKER_FIRST_16 STOKER_FIRST_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define STOKER_FIRST_32 STOKER_FIRST_16 ",%16,%17,%18,%19" STOKER_TEN(2) ",%30,%31"
#define STOKER_FIRST_64 STOKER_FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39" STOKER_TEN(4) STOKER_TEN(5) ",%60,%61,%62,%63"
#define STOKER_FIRST_128 STOKER_FIRST_64 ",%64,%65,%66,%67,%68,%69" STOKER_TEN(7) STOKER_TEN(8) STOKER_TEN(9) \
                         STOKER_TEN(10) STOKER_TEN(11) ",%120,%121,%122,%123,%124,%125,%126,%127"
#define STOKER_WGMMA_OF(type, count, columns, factors)                                            \
  if constexpr (kCount == count)                                                                  \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type " {"       \
                 STOKER_FIRST_##count "}, " factors ";" : STOKER_SUMS_##count(0)                  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAdds}), "n"(int{kRowMajor}))
#define STOKER_WGMMA(type)                                                    \
  STOKER_WGMMA_OF(type, 4, 8, "{%4,%5,%6,%7}, %8, %9, 1, 1, %10");            \
  STOKER_WGMMA_OF(type, 8, 16, "{%8,%9,%10,%11}, %12, %13, 1, 1, %14");       \
  STOKER_WGMMA_OF(type, 16, 32, "{%16,%17,%18,%19}, %20, %21, 1, 1, %22");    \
  STOKER_WGMMA_OF(type, 32, 64, "{%32,%33,%34,%35}, %36, %37, 1, 1, %38");    \
  STOKER_WGMMA_OF(type, 64, 128, "{%64,%65,%66,%67}, %68, %69, 1, 1, %70");   \
  STOKER_WGMMA_OF(type, 128, 256, "{%128,%129,%130,%131}, %132, %133, 1, 1, %134");
#define STOKER_SHARED_WGMMA(type)                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" STOKER_FIRST_32 \
               "}, %32, %33, %34, 1, 1, 0, 0;" : STOKER_SUMS_32(0) : "l"(a), "l"(b), "n"(int{kAdds}))
// clang-format on

/// Starts c [64, 2 kCount] = a [64, 16] times b, plus c if `kAdds`. A row in b's panels is one of
/// b's rows if `kRowMajor`, and else one of its columns.
template <class Half, bool kAdds, bool kRowMajor, int kCount>
void start_product(float (&c)[kCount], const Vector<u32, 4>& a, u64 b) {
  static_assert(kCount >= 4 && kCount <= 128 && (kCount & (kCount - 1)) == 0);
  if constexpr (kSame<Half, f16>) {
    STOKER_WGMMA("f16")
  } else {
    STOKER_WGMMA("bf16")
  }
}

/// The same for c [64, 64], with a's rows and b's columns both as rows of panels.
template <class Half, bool kAdds>
void start_shared_product(float (&c)[32], u64 a, u64 b) {
  if constexpr (kSame<Half, f16>) {
    STOKER_SHARED_WGMMA("f16");
  } else {
    STOKER_SHARED_WGMMA("bf16");
  }
}

/// These two stand before and after a batch of products.
inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Keeps the compiler from moving the uses of `c` across this point.
template <int kCount>
void pin(float (&c)[kCount]) {
#pragma unroll
  for (int e = 0; e < kCount; ++e) asm volatile("" : "+f"(c[e])::"memory");
}

/// Waits until only the last `kPending` batches still run. `c` is the result of the one before.
template <int kPending, int kCount>
void await_products(float (&c)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  pin(c);
}

}  // namespace stoker::cuda
