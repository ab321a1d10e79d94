// How attention lays out and rounds what it gives the tensor cores.
#pragma once

#include "backends/cuda/kernels/attention_arguments.cuh"
#include "backends/cuda/kernels/mma.cuh"

namespace stoker::cuda {

/// A tile of kLines is panels of 64 columns. The runs of 8 in a panel's line are permuted by the
/// line's number, which spreads a matrix over all banks and is what Hopper calls a 128-byte
/// swizzle.
template <int kLines>
int offset_in_panels(int line, int run) {
  return run / 8 * kLines * 128 + line * 128 + (run % 8 ^ line % 8) * 16;
}

/// Starts copying a line that is padded to kWidth. Eight neighbouring threads share it, and each
/// passes where its run of the first panel goes. A line of no `width` is not read.
template <int kLines, int kWidth, bool kAligned, class Half>
void fetch_line(char* target, const Half* line, int width) {
  const int column = threadIdx.x % 8 * 8;
  const Line<Half, 8, false> rest{typed<Half>(line, column), width - column};
#pragma unroll
  for (int d = 0; d < kWidth; d += 64) {
    char* run = target + offset_in_panels<kLines>(0, d / 8);
    if constexpr (kAligned) {
      copy_async(run, rest.data + d, d < int(rest.width));
    } else {
      store(typed<Half>(run), rest.read(d));
    }
  }
}

/// The lines of a warp's 16 in which a lane writes a run.
inline int panel_line(int n) { return 4 * n + lane() / 8; }

/// Writes a warp's results for 64 columns in whole lines, by way of 2 KB of `staging`. `value(e)`
/// gives the lane's. Its `lines` are null if they do not exist, and end at `width`.
template <class Half, class Value>
void write_panel(char* staging, Half* const (&lines)[4], int column, int width, Value value) {
#pragma unroll
  for (int run = 0; run < 8; run += 2) {
    Vector<u32, 4> pairs;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      pairs[n] = pack_halves<Half>(value(4 * run + 2 * n), value(4 * run + 2 * n + 1));
    }
    store_matrices(staging + offset_in_panels<16>(lane() % 16, run + lane() / 16), pairs);
  }
  __syncwarp();
  Vector<u32, 4> runs[4];
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    runs[n] = load<4>(typed<u32>(staging + offset_in_panels<16>(panel_line(n), lane() % 8)));
  }
  __syncwarp();
#pragma unroll
  for (int n = 0; n < 4; ++n) {
    if (lines[n] && column + lane() % 8 * 8 < width) {
      __builtin_assume(__isGlobal(lines[n]));
      store(typed<u32>(lines[n] + column, lane() % 8 * 4), runs[n]);
    }
  }
}

/// f32 queries keep their accuracy: they, and the weights, go in as the sum of two halves. Each
/// term has sums of its own.
template <class Q>
constexpr int kTermsOf = kSame<Q, f32> ? 2 : 1;

/// A pair as halves, and what those leave out.
template <class Half>
Vector<u32, 2> terms_of(float low, float high) {
  const u32 pair = pack_halves<Half>(low, high);
  const Vector<float, 2> rounded = widen(bit_cast<Vector<Half, 2>>(pair));
  return {pair, pack_halves<Half>(__fsub_rn(low, rounded[0]), __fsub_rn(high, rounded[1]))};
}

/// A power of two that brings an f32 row to the middle of f16's range.
inline float leveller(float largest_magnitude) {
  const int exponent = __float_as_uint(largest_magnitude) >> 23;
  return __int_as_float((127 + min(135 - exponent, 100)) << 23);
}

/// What turns the products of a row, which was multiplied by a power of two, into scores.
inline float gain_of(const AttentionArguments& args, float factor) {
  return float(args.scale) * __int_as_float((254 << 23) - __float_as_int(factor));
}

}  // namespace stoker::cuda
