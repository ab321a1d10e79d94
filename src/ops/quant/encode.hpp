// `encode(x, block)` fills a block from its weights. One that is not finite makes the block NaN.
#pragma once

#include "ops/quant/blocks.hpp"

namespace stoker::quant {

/// NaN gives `low`, so that the result can always become an integer.
inline float clamp(float x, float low, float high) {
  const float raised = x > low ? x : low;
  return raised < high ? raised : high;
}

/// Adding 1.5 * 2^23 leaves no fraction, and unlike a call to rint it vectorises everywhere.
inline float nearest(float x, float low, float high) {
  return (clamp(x, low, high) + 0x1.8p23F) - 0x1.8p23F;
}

inline float magnitude(float x) { return x < 0 ? -x : x; }
inline float inverse(float x) { return x != 0 ? 1 / x : 0; }

/// The element that lies farthest from 0.
inline float extreme(const float* x, int count) {
  float found = 0;
  for (int i = 0; i < count; ++i) found = magnitude(x[i]) > magnitude(found) ? x[i] : found;
  return found;
}

inline HalfBits block_scale(float scale, const float* x, int count) {
  bool finite = true;
  for (int i = 0; i < count; ++i) finite = finite && x[i] * 0 == 0;
  return finite ? to_half(scale) : HalfBits{0x7e00};
}

struct Fit {
  float scale;
  float offset;
};

/// Tries several step sizes that take the group's extreme near the end of [kLow, kHigh], refits
/// each by least squares, and keeps the best. With kLow at 0 it fits a non-negative offset too.
/// Candidates run in the inner loop, which vectorises without reordering any sum.
template <int kCount, int kLow, int kHigh>
Fit fit_group(const float* x) {
  constexpr int kCandidates = 24;
  constexpr bool kAffine = kLow == 0;
  float lowest = 0;
  float highest = x[0];
  float sum_x = 0;
  for (int i = 0; i < kCount; ++i) {
    lowest = x[i] < lowest ? x[i] : lowest;
    highest = x[i] > highest ? x[i] : highest;
    sum_x += x[i];
  }
  const float origin = kAffine ? lowest : 0;
  const float per_unit = inverse(kAffine ? highest - lowest : -extreme(x, kCount));
  const float levels = kAffine ? kHigh : -kLow;

  float sum_q[kCandidates] = {};
  float sum_qq[kCandidates] = {};
  float sum_qx[kCandidates] = {};
  for (int i = 0; i < kCount; ++i) {
    const float unit = (x[i] - origin) * per_unit;
    for (int n = 0; n < kCandidates; ++n) {
      const float q = nearest(unit * (levels + 0.1F * static_cast<float>(n - 12)), kLow, kHigh);
      sum_q[n] += q;
      sum_qq[n] += q * q;
      sum_qx[n] += q * x[i];
    }
  }

  Fit best{0, -origin};
  float best_gain = 0;  // By how much a fit lowers the squared error of all zeros.
  for (int n = 0; n < kCandidates; ++n) {
    Fit fit{sum_qx[n] * inverse(sum_qq[n]), 0};
    if (const float spread = kCount * sum_qq[n] - sum_q[n] * sum_q[n]; kAffine && spread > 0) {
      const float scale = (kCount * sum_qx[n] - sum_q[n] * sum_x) / spread;
      const float offset = (scale * sum_q[n] - sum_x) / kCount;
      if (offset > 0) fit = {scale, offset};
    }
    const float gain = fit.scale * sum_qx[n] - fit.offset * sum_x;
    if (gain > best_gain) {
      best_gain = gain;
      best = fit;
    }
  }
  return best;
}

inline void encode(const float* x, Q4_0& block) {
  const float d = extreme(x, 32) / -8;
  const float per_step = inverse(d);
  const auto code = [&](int e) { return static_cast<int>(clamp(x[e] * per_step + 8.5F, 0, 15)); };
  block.d = block_scale(d, x, 32);
  for (int e = 0; e < 16; ++e) block.q[e] = static_cast<Byte>(code(e) | code(e + 16) << 4);
}

inline void encode(const float* x, Q8_0& block) {
  const float d = magnitude(extreme(x, 32)) / 127;
  const float per_step = inverse(d);
  block.d = block_scale(d, x, 32);
  for (int e = 0; e < 32; ++e) {
    // Halves go away from zero, as in the files that other tools write.
    const float steps = clamp(x[e] * per_step, -127, 127);
    block.q[e] = static_cast<signed char>(steps + (steps < 0 ? -0.49999997F : 0.49999997F));
  }
}

inline void encode(const float* x, Q4K& block) {
  float scales[8];
  float offsets[8];
  for (int g = 0; g < 8; ++g) {
    const Fit fit = fit_group<32, 0, 15>(x + 32 * g);
    scales[g] = fit.scale;
    offsets[g] = fit.offset;
  }
  block = {block_scale(extreme(scales, 8) / 63, x, 256), to_half(extreme(offsets, 8) / 63), {}, {}};
  for (int g = 0; g < 8; ++g) {
    const int s = static_cast<int>(nearest(scales[g] * inverse(from_half(block.d)), 0, 63));
    const int u = static_cast<int>(nearest(offsets[g] * inverse(from_half(block.m)), 0, 63));
    if (g < 4) {
      block.c[g] = static_cast<Byte>(s);
      block.c[g + 4] = static_cast<Byte>(u);
    } else {
      block.c[g + 4] = static_cast<Byte>(s % 16 | u % 16 << 4);
      block.c[g - 4] |= static_cast<Byte>(s / 16 << 6);
      block.c[g] |= static_cast<Byte>(u / 16 << 6);
    }
    const float per_step = inverse(block.scale(g));
    const float offset = block.offset(g);
    for (int r = 0; r < 32; ++r) {
      const int code = static_cast<int>(nearest((x[32 * g + r] + offset) * per_step, 0, 15));
      block.q[g / 2 * 32 + r] |= static_cast<Byte>(code << g % 2 * 4);
    }
  }
}

inline void encode(const float* x, Q6K& block) {
  float scales[16];
  for (int g = 0; g < 16; ++g) scales[g] = fit_group<16, -32, 31>(x + 16 * g).scale;
  block = {{}, {}, {}, block_scale(extreme(scales, 16) / -128, x, 256)};
  for (int g = 0; g < 16; ++g) {
    block.c[g] =
        static_cast<signed char>(nearest(scales[g] * inverse(from_half(block.d)), -128, 127));
    const float per_step = inverse(block.scale(g));
    for (int e = 16 * g; e < 16 * (g + 1); ++e) {
      const int code = static_cast<int>(nearest(x[e] * per_step, -32, 31)) + 32;
      block.q[e / 128 * 64 + e % 64] |= static_cast<Byte>(code % 16 << e / 64 % 2 * 4);
      block.h[e / 128 * 32 + e % 32] |= static_cast<Byte>(code / 16 << e / 32 % 4 * 2);
    }
  }
}

}  // namespace stoker::quant
