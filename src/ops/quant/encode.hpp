// Encoding: `choose` finds a block's numbers, and `assemble` lays them out. A weight that is not
// finite makes its whole block so.
#pragma once

#include "ops/quant/fit.hpp"

namespace stoker::quant {

/// A block's numbers, with their zeros added.
struct Parts {
  unsigned header;
  Byte steps[32];
  Byte codes[256];
};

inline void choose_codes(const Layout& layout, const float* x, Fit fit, Byte* codes) {
  const float per_step = inverse(fit.scale);
  if (!layout.has_book()) {
    const Integers range = layout.codes;
    for (int i = 0, count = layout.group; i < count; ++i) {
      codes[i] = nearest_stored((x[i] + fit.offset) * per_step, range);
    }
    return;
  }
  float distances[32];
  int found[32] = {};
  for (float& distance : distances) distance = 0x1p127F;
  for (int code = 0; code < 16; ++code) {
    const auto value = static_cast<float>(layout.book[code]);
    for (int i = 0; i < 32; ++i) {
      const float distance = magnitude(x[i] * per_step - value);
      found[i] = distance < distances[i] ? code : found[i];
      distances[i] = distance < distances[i] ? distance : distances[i];
    }
  }
  for (int i = 0; i < 32; ++i) codes[i] = static_cast<Byte>(found[i]);
}

inline unsigned header_of(const Layout& layout, float d, float m = 0) {
  if (layout.d_type == ScaleType::f32) return same_bits<unsigned>(d);
  return to_half(d) | (layout.affine ? unsigned{to_half(m)} << 16U : 0);
}

/// Plain rounding, with the ties of the files that other tools write.
inline void choose_plain(const Layout& layout, const float* x, Parts& parts) {
  const int count = layout.weights;
  const auto zero = static_cast<float>(layout.codes.zero);
  const auto highest = static_cast<float>(layout.codes.highest());
  if (layout.codes.bits() == 8) {
    const float d = magnitude(extreme(x, count)) / 127;
    const float per_step = inverse(d);
    parts.header = header_of(layout, d);
    for (int e = 0; e < count; ++e) {
      const float steps = clamp(x[e] * per_step, -127, 127);
      const auto code = static_cast<int>(steps + (steps < 0 ? -0.49999997F : 0.49999997F));
      parts.codes[e] = static_cast<Byte>(code + 128);
    }
    return;
  }
  float m = 0;
  float d = 0;
  if (layout.affine) {
    const Range range(x, 32);
    m = range.lowest;
    d = (range.highest - m) / highest;
  } else {
    d = extreme(x, 32) / -zero;
  }
  const float per_step = inverse(d);
  parts.header = header_of(layout, d, m);
  for (int e = 0; e < 32; ++e) {
    const float steps = clamp((x[e] - m) * per_step + (zero + 0.5F), 0, zero + highest);
    parts.codes[e] = static_cast<Byte>(static_cast<int>(steps));
  }
}

inline void choose_in_book(const Layout& layout, const float* x, Parts& parts) {
  if (layout.d_type == ScaleType::power_of_two) {
    // The extreme lands between 8 and 16 times d.
    const unsigned exponent = same_bits<unsigned>(extreme(x, 32)) >> 23U & 0xffU;
    parts.header = exponent > 2 ? exponent - 2 : 0;
  } else {
    parts.header = header_of(layout, fit_group(layout, x).scale);
  }
  choose_codes(layout, x, {layout.d(parts.header), 0}, parts.codes);
}

inline void choose_with_steps(const Layout& layout, const float* x, Parts& parts) {
  const int groups = layout.groups();
  float scales[16];
  float offsets[16];
  for (int g = 0; g < groups; ++g) {
    const Fit fit = fit_group(layout, x + layout.group * g);
    scales[g] = fit.scale;
    offsets[g] = fit.offset;
  }
  const auto reach =
      static_cast<float>(layout.affine ? layout.steps.highest() : layout.steps.lowest());
  parts.header =
      header_of(layout, extreme(scales, groups) / reach, extreme(offsets, groups) / reach);
  const float d = layout.d(parts.header);
  const float m = Layout::m(parts.header);
  for (int g = 0; g < groups; ++g) {
    const Byte step = nearest_stored(scales[g] * inverse(d), layout.steps);
    const Byte offset_step = nearest_stored(offsets[g] * inverse(m), layout.steps);
    parts.steps[g] = step;
    parts.steps[groups + g] = offset_step;
    const Fit fit{d * static_cast<float>(step - layout.steps.zero),
                  m * static_cast<float>(offset_step)};
    choose_codes(layout, x + layout.group * g, fit, parts.codes + layout.group * g);
  }
}

inline void choose(const Layout& layout, const float* x, Parts& parts) {
  if (layout.has_steps()) {
    choose_with_steps(layout, x, parts);
  } else if (layout.has_book()) {
    choose_in_book(layout, x, parts);
  } else {
    choose_plain(layout, x, parts);
  }
  int unusual = 0;
  for (int e = 0; e < layout.weights; ++e) unusual += x[e] * 0 == 0 ? 0 : 1;
  if (unusual == 0) return;
  // A NaN d; or, where there is none, the largest d times the largest value.
  parts.header = ~0U;
  for (int e = 0; e < layout.weights; ++e) parts.codes[e] = 7 & layout.codes.low.mask();
}

inline void put(Byte* target, unsigned word, int bytes) {
  for (int i = 0; i < bytes; ++i) target[i] |= static_cast<Byte>(word >> 8 * i);
}

/// Each of `values` gives the field its bits from bit `from` up.
inline void put(const Field& field, const Byte* values, int count, int from, Byte* block) {
  for (int first = 0; first < count; first += field.run) {
    Byte* target = block + field.byte(first);
    const int shift = field.shift(first);
    for (int i = 0; i < field.run; ++i) {
      const int value = field.bits == 8 ? values[first + i] ^ 128 : values[first + i] >> from;
      target[i] |= static_cast<Byte>((value & field.mask()) << shift);
    }
  }
}

inline void put(const Integers& integers, const Byte* values, int count, Byte* block) {
  if (integers.low.bits == 6) {
    Byte* woven = block + integers.low.at;
    for (int i = 0; i < 8; ++i) {
      const Byte* early = values + i / 4 * 8 + i % 4;
      woven[i] = static_cast<Byte>(early[0] | early[4] / 16 << 6);
      woven[8 + i % 4] |= static_cast<Byte>(early[4] % 16 << i / 4 * 4);
    }
    return;
  }
  if (integers.low.bits > 0) put(integers.low, values, count, 0, block);
  if (integers.high.bits > 0) put(integers.high, values, count, integers.low.bits, block);
}

/// A block of 32 caches d times the sum of its codes; a longer one, the sum of each 16.
inline void put_sums(const Layout& layout, const Parts& parts, Byte* block) {
  const int count = layout.weights == 32 ? 32 : 16;
  for (int first = 0; first < layout.weights; first += count) {
    int sum = 0;
    for (int e = first; e < first + count; ++e) sum += parts.codes[e] - layout.codes.zero;
    const unsigned stored = count == 32 ? to_half(layout.d(parts.header) * static_cast<float>(sum))
                                        : static_cast<unsigned>(sum);
    put(block + layout.sums_at + first / 8, stored, 2);
  }
}

inline void assemble(const Layout& layout, const Parts& parts, Byte* block) {
  for (int i = 0; i < layout.bytes; ++i) block[i] = 0;
  put(block + layout.d_at, parts.header, layout.header_bytes());
  put(layout.codes, parts.codes, layout.weights, block);
  put(layout.steps, parts.steps, layout.step_count(), block);
  if (layout.sums_at != 0) put_sums(layout, parts, block);
}

}  // namespace stoker::quant
