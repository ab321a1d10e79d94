// The products of attention_backward_mma.cu, whose eight warps each own 16 lines.
#pragma once

#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/kernels/warpgroup.cuh"

namespace stoker::cuda {

/// A tile of kLines is panels of 64 columns, swizzled as in attention_tiles.cuh.
template <int kLines>
int offset_in_panels(int line, int run) {
  return run / 8 * kLines * 128 + line * 128 + (run % 8 ^ line % 8) * 16;
}

/// The two kinds of product, by single warps. Each is done when it returns.
template <class Half, int kWidth, int kMet>
struct WarpProducts {
  static constexpr int kOwned = GradientTiles::kOwned;

  /// c = the warp's owned lines times the transpose of `met`.
  static void start_pairs(float (&c)[kMet / 2], const char* owned, const char* met) {
#pragma unroll
    for (float& sum : c) sum = 0;
#pragma unroll
    for (int run = 0; run < kWidth / 8; run += 2) {
      const Vector<u32, 4> a = load_matrices<false>(
          owned + offset_in_panels<kOwned>(16 * warp() + lane() % 16, run % 8 + lane() / 16) +
          offset_in_panels<kOwned>(0, run / 8 * 8));
      const char* b =
          met + offset_in_panels<kMet>(lane() / 16 * 8 + lane() % 8, run % 8 + lane() / 8 % 2);
#pragma unroll
      for (int line = 0; line < kMet; line += 16) {
        add(c + line / 2, a, load_matrices<false>(b + offset_in_panels<kMet>(line, run / 8 * 8)));
      }
    }
  }

  /// c += a times `met`.
  static void start_sums(float (&c)[kWidth / 2], const Vector<u32, 4> (&a)[kMet / 16],
                         const char* met) {
#pragma unroll
    for (int run = 0; run < kWidth / 8; run += 2) {
      const char* b = met + offset_in_panels<kMet>(lane() % 16, run % 8 + lane() / 16);
#pragma unroll
      for (int line = 0; line < kMet; line += 16) {
        add(c + 4 * run, a[line / 16],
            load_matrices<true>(b + offset_in_panels<kMet>(line, run / 8 * 8)));
      }
    }
  }

  static void await_stage() { await_copies(); }
  template <int kPending, int kCount>
  static void await(float (&)[kCount]) {}

 private:
  static void add(float* c, const Vector<u32, 4>& a, const Vector<u32, 4>& b) {
    mma<Half>(*reinterpret_cast<float(*)[4]>(c), a.items, b[0], b[1]);
    mma<Half>(*reinterpret_cast<float(*)[4]>(c + 4), a.items, b[2], b[3]);
  }
};

/// The same by Hopper's warpgroups, which go on while a product runs.
template <class Half, int kWidth, int kMet>
struct GroupProducts {
  static constexpr int kOwnedPanel = GradientTiles::kOwned * 128;
  static constexpr int kMetPanel = kMet * 128;

  static void start_pairs(float (&c)[kMet / 2], const char* owned, const char* met) {
    // The shuffle tells the compiler that a warp agrees on this.
    const u32 group = __shfl_sync(~0U, threadIdx.x / 128, 0);
    const u64 a = panel_descriptor(shared_address(owned) + group * 64 * 128, kOwnedPanel);
    const u64 b = panel_descriptor(shared_address(met), kMetPanel);
    open_products();
    start_shared_product<Half, false>(c, a, b);
#pragma unroll
    for (int step = 1; step < kWidth / 16; ++step) {
      start_shared_product<Half, true>(c, a + (step / 4 * kOwnedPanel + step % 4 * 32) / 16,
                                       b + (step / 4 * kMetPanel + step % 4 * 32) / 16);
    }
    close_products();
  }

  static void start_sums(float (&c)[kWidth / 2], Vector<u32, 4> (&a)[kMet / 16], const char* met) {
    const u64 b = panel_descriptor(shared_address(met), kMetPanel);
#pragma unroll
    for (int e = 0; e < kMet / 4; ++e) asm volatile("" : "+r"(a[e / 4][e % 4])::"memory");
    pin(c);
    open_products();
#pragma unroll
    for (int step = 0; step < kMet / 16; ++step) {
      start_product<Half, true, true>(c, a[step], b + step * 16 * 128 / 16);
    }
    close_products();
  }

  static void await_stage() {
    await_copies();
    show_to_engines();
  }
  template <int kPending, int kCount>
  static void await(float (&c)[kCount]) {
    await_products<kPending>(c);
  }
};

}  // namespace stoker::cuda
