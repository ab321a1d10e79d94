// The packed form of a quantised format: one block from each of a panel's 16 columns, interleaved
// so that a vector lane belongs to one column and no kernel needs a horizontal sum.
#pragma once

#include <cstdint>

#include "ops/quant/blocks.hpp"

namespace stoker::cpu {

inline constexpr int kPanelColumns = 16;
/// A multiple of the weights in a block of any format.
inline constexpr int kLongestBlock = 256;

/// How a format's codes and scales are stored. A weight is
/// d * step(g) * (stored code - kZero) - m * offset_step(g).
template <class Block>
struct Coding;

struct OneScale {
  static constexpr int kStepBits = 0;  ///< No steps: d is the scale of the whole block.
  static constexpr bool kAffine = false;
};

template <>
struct Coding<quant::Q4_0> : OneScale {
  static constexpr int kBits = 4;
  static constexpr int kZero = 8;
};

template <>
struct Coding<quant::Q8_0> : OneScale {
  static constexpr int kBits = 8;
  static constexpr int kZero = 128;
};

template <>
struct Coding<quant::Q4K> {
  static constexpr int kBits = 4;
  static constexpr int kZero = 0;
  static constexpr int kStepBits = 6;
  static constexpr int kStepZero = 0;
  static constexpr bool kAffine = true;
  static int step(const quant::Q4K& block, int g) { return block.scale_steps(g); }
};

template <>
struct Coding<quant::Q6K> {
  static constexpr int kBits = 6;
  static constexpr int kZero = 32;
  static constexpr int kStepBits = 8;
  static constexpr int kStepZero = 128;
  static constexpr bool kAffine = false;
  static int step(const quant::Q6K& block, int g) { return block.c[g]; }
};

/// A 32-bit word for each column.
using WordRow = std::uint32_t[kPanelColumns];

/// Where quad `quad`, four consecutive values of `bits` bits each, lies in a column's words. Byte i
/// of successive words holds value i of successive quads, bit after bit, so that shifts and masks
/// give the four bytes that a dot-product instruction takes.
struct QuadPlace {
  constexpr QuadPlace(int quad, int bits)
      : row(quad * bits / 8),
        shift(quad * bits % 8),
        low_bits(bits < 8 - shift ? bits : 8 - shift),
        low_mask(in_each_byte(low_bits)),
        high_mask(in_each_byte(bits) & ~low_mask) {}

  static constexpr std::uint32_t in_each_byte(int bits) { return ((1U << bits) - 1) * 0x01010101U; }

  int row;
  int shift;
  int low_bits;  ///< Of each value, those in `row`. Any others begin the next row.
  std::uint32_t low_mask;
  std::uint32_t high_mask;
};

template <class Block>
struct PanelBlock : Coding<Block> {
  using Coding<Block>::kBits, Coding<Block>::kStepBits, Coding<Block>::kAffine;
  static constexpr bool kHasSteps = kStepBits > 0;
  static constexpr int kGroups = Block::kWeights / Block::kGroup;
  static constexpr int kGroupQuads = Block::kGroup / 4;
  static constexpr int kGroupRows = kGroupQuads * kBits / 8;
  static constexpr int kScales = kAffine ? 2 : 1;
  static constexpr int kStepRows = kScales * kGroups * kStepBits / 32;

  quant::HalfBits scales[kScales][kPanelColumns];  ///< d, then m.
  /// The groups' steps, then their offset steps, then the codes.
  WordRow words[kStepRows + kGroups * kGroupRows];
};

}  // namespace stoker::cpu
