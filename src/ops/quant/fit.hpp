// The search for the scale and offset that suit a group of weights.
#pragma once

#include "ops/quant/blocks.hpp"

namespace stoker::quant {

/// NaN gives `low`, so that the result can always become an integer.
inline float clamp(float x, float low, float high) {
  const float raised = x > low ? x : low;
  return raised < high ? raised : high;
}

/// Adding 1.5 * 2^23 leaves no fraction, and unlike a call to rint it vectorises everywhere.
inline float nearest(float x, int low, int high) {
  return (clamp(x, static_cast<float>(low), static_cast<float>(high)) + 0x1.8p23F) - 0x1.8p23F;
}

inline Byte nearest_stored(float x, const Integers& integers) {
  return static_cast<Byte>(static_cast<int>(nearest(x, integers.lowest(), integers.highest())) +
                           integers.zero);
}

inline float magnitude(float x) { return x < 0 ? -x : x; }
inline float inverse(float x) { return x != 0 ? 1 / x : 0; }

struct Range {
  Range(const float* x, int count) : lowest(x[0]), highest(x[0]) {
    for (int i = 1; i < count; ++i) {
      lowest = x[i] < lowest ? x[i] : lowest;
      highest = x[i] > highest ? x[i] : highest;
    }
  }

  float lowest;
  float highest;
};

/// The element that lies farthest from 0.
inline float extreme(const float* x, int count) {
  float found = 0;
  for (int i = 0; i < count; ++i) found = magnitude(x[i]) > magnitude(found) ? x[i] : found;
  return found;
}

/// weight = scale * value - offset
struct Fit {
  float scale;
  float offset;
};

/// For each of several step sizes, sums over a group of its weights x and their nearest values q.
struct Candidates {
  static constexpr int kCount = 24;

  /// Candidates run in the inner loop, which vectorises without reordering any sum.
  template <class Round>
  void add(float x, const Round& round) {
    for (int n = 0; n < kCount; ++n) {
      const float value = round(n);
      q[n] += value;
      qq[n] += value * value;
      qx[n] += value * x;
    }
  }

  float q[kCount] = {};
  float qq[kCount] = {};
  float qx[kCount] = {};
};

/// Candidates that take the group's extreme near the end of the codes' range.
inline Candidates try_linear(const Layout& layout, const float* x, float origin, float span) {
  const int low = layout.codes.lowest();
  const int high = layout.codes.highest();
  const auto levels = static_cast<float>(layout.affine ? high : -low);
  const float per_unit = inverse(span);
  Candidates sums;
  for (int i = 0; i < layout.group; ++i) {
    const float unit = (x[i] - origin) * per_unit;
    sums.add(x[i], [&](int n) {
      return nearest(unit * (levels + 0.1F * static_cast<float>(n - 12)), low, high);
    });
  }
  return sums;
}

/// The same for an ascending book, whose ends differ, so that the candidates take turns at them.
inline Candidates try_book(const Layout& layout, const float* x, float span) {
  float values[16];
  for (int code = 0; code < 16; ++code) values[code] = static_cast<float>(layout.book[code]);
  float reach[Candidates::kCount];
  for (int n = 0; n < Candidates::kCount; ++n) {
    reach[n] = -values[n % 2 * 15] * (0.9F + 0.01F * static_cast<float>(n));
  }
  const float per_unit = inverse(span);
  Candidates sums;
  for (int i = 0; i < layout.group; ++i) {
    sums.add(x[i], [&](int n) {
      const float scaled = x[i] * per_unit * reach[n];
      float value = values[0];
      for (int code = 1; code < 16; ++code) {
        value = scaled > (values[code - 1] + values[code]) / 2 ? values[code] : value;
      }
      return value;
    });
  }
  return sums;
}

/// Refits each candidate by least squares, with an offset that is not negative, and keeps the best.
inline Fit fit_group(const Layout& layout, const float* x) {
  float origin = 0;
  float sum_x = 0;
  float span = 0;
  if (layout.affine) {
    const Range range(x, layout.group);
    origin = range.lowest < 0 ? range.lowest : 0;
    span = range.highest - origin;
    for (int i = 0; i < layout.group; ++i) sum_x += x[i];
  } else {
    span = -extreme(x, layout.group);
  }
  const Candidates sums =
      layout.has_book() ? try_book(layout, x, span) : try_linear(layout, x, origin, span);

  const auto count = static_cast<float>(layout.group);
  Fit best{0, -origin};
  float best_gain = 0;  // By how much a fit lowers the squared error of all zeros.
  for (int n = 0; n < Candidates::kCount; ++n) {
    Fit fit{sums.qx[n] * inverse(sums.qq[n]), 0};
    if (const float spread = count * sums.qq[n] - sums.q[n] * sums.q[n];
        layout.affine && spread > 0) {
      const float scale = (count * sums.qx[n] - sums.q[n] * sum_x) / spread;
      const float offset = (scale * sums.q[n] - sum_x) / count;
      if (offset > 0) fit = {scale, offset};
    }
    const float gain = fit.scale * sums.qx[n] - fit.offset * sum_x;
    if (gain > best_gain) {
      best_gain = gain;
      best = fit;
    }
  }
  return best;
}

}  // namespace stoker::quant
