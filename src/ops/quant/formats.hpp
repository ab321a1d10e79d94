// The block formats of GGUF files. Every backend's encoders, decoders, packing and products follow
// from this table.
#pragma once

#include "ops/quant/blocks.hpp"

namespace stoker::quant {

inline constexpr int kLayouts = 15;

/// In the order of `Format`.
constexpr Layout layout_at(int index) {
  constexpr Book kNonLinear(
      {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
  constexpr Book kTwiceE2m1({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
  // clang-format off
  constexpr Layout kTable[kLayouts]{
      {.name = "q4_0", .weights = 32, .bytes = 18,
       .codes = {.low = {2, 4, 16}, .zero = 8}},
      {.name = "q4_1", .weights = 32, .bytes = 20, .affine = true,
       .codes = {.low = {4, 4, 16}}},
      {.name = "q5_0", .weights = 32, .bytes = 22,
       .codes = {.low = {6, 4, 16}, .high = {2, 1, 1}, .zero = 16}},
      {.name = "q5_1", .weights = 32, .bytes = 24, .affine = true,
       .codes = {.low = {8, 4, 16}, .high = {4, 1, 1}}},
      {.name = "q8_0", .weights = 32, .bytes = 34,
       .codes = {.low = {2, 8}, .zero = 128}},
      {.name = "q8_1", .weights = 32, .bytes = 36,
       .codes = {.low = {4, 8}, .zero = 128}, .sums_at = 2},
      {.name = "q2_k", .weights = 256, .bytes = 84, .d_at = 80, .affine = true,
       .codes = {.low = {16, 2, 32}},
       .group = 16, .steps = {.low = {0, 4, 16}}},
      {.name = "q3_k", .weights = 256, .bytes = 110, .d_at = 108,
       .codes = {.low = {32, 2, 32}, .high = {0, 1, 32}, .zero = 4},
       .group = 16, .steps = {.low = {96, 4, 8}, .high = {104, 2, 4}, .zero = 32}},
      {.name = "q4_k", .weights = 256, .bytes = 144, .affine = true,
       .codes = {.low = {16, 4, 32}},
       .steps = {.low = {4, 6}}},
      {.name = "q5_k", .weights = 256, .bytes = 176, .affine = true,
       .codes = {.low = {48, 4, 32}, .high = {16, 1, 32}},
       .steps = {.low = {4, 6}}},
      {.name = "q6_k", .weights = 256, .bytes = 210, .d_at = 208,
       .codes = {.low = {0, 4, 64}, .high = {128, 2, 32}, .zero = 32},
       .group = 16, .steps = {.low = {192, 8}, .zero = 128}},
      {.name = "q8_k", .weights = 256, .bytes = 292, .d_type = ScaleType::f32,
       .codes = {.low = {4, 8}, .zero = 128}, .sums_at = 260},
      {.name = "iq4_nl", .weights = 32, .bytes = 18,
       .codes = {.low = {2, 4, 16}}, .book = kNonLinear},
      {.name = "iq4_xs", .weights = 256, .bytes = 136,
       .codes = {.low = {8, 4, 16}}, .book = kNonLinear,
       .steps = {.low = {4, 4, 1}, .high = {2, 2, 1}, .zero = 32}},
      {.name = "mxfp4", .weights = 32, .bytes = 17, .d_type = ScaleType::power_of_two,
       .codes = {.low = {1, 4, 16}}, .book = kTwiceE2m1},
  };
  // clang-format on
  return kTable[index];
}

/// On a GPU, what the steps of 32 weights take in a packed matrix. Four are nibbles; fewer, bytes.
constexpr int packed_step_bytes(const Layout& layout) {
  const int count = layout.step_count() * 32 / layout.weights;
  return count == 4 ? 2 : count;
}

}  // namespace stoker::quant
