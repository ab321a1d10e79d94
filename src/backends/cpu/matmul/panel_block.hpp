// The packed form of a quantised format: one block from each of a panel's 16 columns, interleaved
// so that a vector lane belongs to one column and no kernel needs a horizontal sum.
#pragma once

#include <cstdint>

#include "ops/quant/blocks.hpp"

namespace stoker::cpu {

inline constexpr int kPanelColumns = 16;
/// A multiple of the weights in a block of any format.
inline constexpr int kLongestBlock = 256;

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
        low_mask(quant::in_each_byte((1 << low_bits) - 1)),
        high_mask(quant::in_each_byte((1 << bits) - 1) & ~low_mask) {}

  int row;
  int shift;
  int low_bits;  ///< Of each value, those in `row`. Any others begin the next row.
  std::uint32_t low_mask;
  std::uint32_t high_mask;
};

/// Where the parts of a panel's block begin, in bytes. First come the columns' d, then any m, then
/// the rows of words that hold the steps, then those of the codes. Both keep their zeros added.
struct PanelBlock {
  constexpr explicit PanelBlock(const quant::Layout& layout)
      : m(kPanelColumns * layout.d_bytes()),
        steps(kPanelColumns * layout.header_bytes()),
        codes(steps + bytes_for(layout.step_count() * layout.steps.bits())),
        bytes(codes + bytes_for(layout.weights * layout.codes.bits())) {}

  static constexpr int bytes_for(int bits) { return (bits + 31) / 32 * 4 * kPanelColumns; }

  int m;
  int steps;
  int codes;
  int bytes;
};

}  // namespace stoker::cpu
