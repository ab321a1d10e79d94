#include "backends/cpu/matmul/panels.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "ops/quant.hpp"

namespace stoker::cpu {
namespace {

/// The part of a plain weight that goes into one panel.
struct Piece {
  const std::byte* data;
  std::int64_t depth;
  std::int64_t columns;
  std::int64_t depth_stride;
  std::int64_t column_stride;
};

/// Moves elements as `Bits`, in units of `kRows` interleaved rows.
template <class Bits, int kRows>
void pack_floats(const Piece piece, std::byte* panel) {
  const auto* from = reinterpret_cast<const Bits*>(piece.data);
  auto* to = reinterpret_cast<Bits*>(panel);
  const auto pack_unit = [&](std::int64_t k, std::int64_t rows, std::int64_t columns,
                             std::int64_t column_stride) {
    for (std::int64_t n = 0; n < columns; ++n) {
      for (std::int64_t row = 0; row < rows; ++row) {
        to[k * kPanelColumns + n * kRows + row] =
            from[(k + row) * piece.depth_stride + n * column_stride];
      }
    }
  };
  // The same call three times, so that the common ones are compiled for their constants.
  for (std::int64_t k = 0; k < piece.depth; k += kRows) {
    if (piece.columns < kPanelColumns || k + kRows > piece.depth) {
      std::fill_n(to + k * kPanelColumns, kRows * kPanelColumns, 0);
      pack_unit(k, std::min<std::int64_t>(kRows, piece.depth - k), piece.columns,
                piece.column_stride);
    } else if (piece.column_stride == 1) {
      pack_unit(k, kRows, kPanelColumns, 1);
    } else {
      pack_unit(k, kRows, kPanelColumns, piece.column_stride);
    }
  }
}

/// Adds `values` to one column of `rows`, which start as zeros.
template <int kBits, std::size_t kCount>
void put_quads(const std::array<std::uint8_t, kCount>& values, WordRow* rows, std::int64_t column) {
#pragma GCC unroll 64
  for (int quad = 0; quad < static_cast<int>(kCount / 4); ++quad) {
    const QuadPlace place(quad, kBits);
    std::uint32_t word = 0;
    std::memcpy(&word, &values[4 * quad], sizeof(word));
    rows[place.row][column] |= (word & place.low_mask) << place.shift;
    if (place.high_mask != 0) {
      rows[place.row + 1][column] |= (word & place.high_mask) >> place.low_bits;
    }
  }
}

template <class Block>
void put_block(const Block& block, PanelBlock<Block>& to, std::int64_t column) {
  using Packed = PanelBlock<Block>;
  to.scales[0][column] = block.d;
  if constexpr (Packed::kAffine) to.scales[1][column] = block.m;
  if constexpr (Packed::kHasSteps) {
    std::array<std::uint8_t, Packed::kScales * Packed::kGroups> steps{};
    for (int g = 0; g < Packed::kGroups; ++g) {
      steps[g] = static_cast<std::uint8_t>(Packed::step(block, g) + Packed::kStepZero);
      if constexpr (Packed::kAffine) {
        steps[Packed::kGroups + g] = static_cast<std::uint8_t>(block.offset_steps(g));
      }
    }
    put_quads<Packed::kStepBits>(steps, to.words, column);
  }
  // In runs of 16, within which every format shifts its bytes alike, so that the loop vectorises.
  std::array<std::uint8_t, Block::kWeights> codes;
#pragma GCC unroll 16
  for (int run = 0; run < Block::kWeights; run += 16) {
#pragma GCC unroll 16
    for (int e = run; e < run + 16; ++e) {
      codes[e] = static_cast<std::uint8_t>(block.code(e) + Packed::kZero);
    }
  }
  put_quads<Packed::kBits>(codes, to.words + Packed::kStepRows, column);
}

template <class Block>
void pack_blocks(const Piece piece, std::byte* panel) {
  static_assert(sizeof(PanelBlock<Block>) == kPanelColumns * sizeof(Block));
  constexpr std::int64_t kBytes = sizeof(Block);
  auto* to = reinterpret_cast<PanelBlock<Block>*>(panel);
  for (std::int64_t index = 0; index < piece.depth / Block::kWeights; ++index) {
    to[index] = {};
    for (std::int64_t n = 0; n < piece.columns; ++n) {
      const std::byte* from =
          piece.data + n * piece.column_stride + index * kBytes * piece.depth_stride;
      Block block;
      auto* bytes = reinterpret_cast<std::byte*>(&block);
      if (piece.depth_stride == 1) {
        std::copy_n(from, kBytes, bytes);
      } else {
        for (std::int64_t i = 0; i < kBytes; ++i) bytes[i] = from[i * piece.depth_stride];
      }
      put_block(block, to[index], n);
    }
  }
}

/// Calls `body(slot, column, count)` on each run of a strip's columns that lie below `columns`.
template <class Body>
void for_each_span(StripPlace place, std::int64_t columns, const Body& body) {
  const std::int64_t width = place.step == 1 ? kStripColumns : kPanelColumns;
  for (std::int64_t slot = 0; slot < kStripColumns; slot += width) {
    const std::int64_t column = place.column(slot / kPanelColumns);
    if (column < columns) body(slot, column, std::min(width, columns - column));
  }
}

std::int64_t bytes_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

}  // namespace

Panels::Panels(const Tensor& weight, std::optional<Format> format)
    : data_(static_cast<const std::byte*>(weight.data())), dtype_(weight.dtype()), format_(format) {
  const std::optional<experimental::Packing> packing = experimental::packing_of(weight);
  packed_ = packing.has_value();
  const bool depth_is_last = format || (packing && packing->transposed);
  const int depth_axis = depth_is_last ? -1 : -2;
  const int column_axis = depth_is_last ? -2 : -1;
  depth_ = weight.shape()[depth_axis];
  columns_ = weight.shape()[column_axis];
  depth_stride_ = weight.strides()[depth_axis];
  column_stride_ = weight.strides()[column_axis];
  if (format) {
    const BlockSize block = block_size(*format);
    depth_ = depth_ / block.bytes * block.weights;
    unit_depth_ = block.weights;
    unit_bytes_ = kPanelColumns * block.bytes;
  } else {
    unit_depth_ = dtype_ == DType::bf16 ? 2 : 1;
    unit_bytes_ = kPanelColumns * unit_depth_ * bytes_of(dtype_);
  }
}

void Panels::gather(StripPlace place, const Line& line, const Line& values) const {
  for_each_span(place, columns_, [&](std::int64_t slot, std::int64_t column, std::int64_t count) {
    convert(line.from(column), values.from(slot), count);
  });
}

void Panels::scatter(StripPlace place, const Line& values, const Line& line) const {
  for_each_span(place, columns_, [&](std::int64_t slot, std::int64_t column, std::int64_t count) {
    convert(values.from(slot), line.from(column), count);
  });
}

Panels Panels::shifted(std::int64_t offset) const {
  Panels matrix = *this;
  matrix.data_ += offset * bytes_of(dtype_);
  return matrix;
}

Strip Panels::strip(StripPlace place, std::int64_t first, std::int64_t depth,
                    std::byte* buffer) const {
  if (packed_) {
    const std::int64_t stride = panel_bytes(depth_);
    return {data_ + place.first * stride + panel_bytes(first), place.step * stride};
  }
  const std::int64_t stride = panel_bytes(depth);
  for (std::int64_t panel = 0; panel < kStripPanels; ++panel) {
    pack_panel(place.column(panel), first, depth, buffer + panel * stride);
  }
  return {buffer, stride};
}

void Panels::pack(std::byte* to, int threads) const {
  parallel_for_each(threads, strips() * kStripPanels, grain_for(depth_ * kPanelColumns),
                    [&](std::int64_t panel, int /*worker*/) {
                      pack_panel(panel * kPanelColumns, 0, depth_,
                                 to + panel * panel_bytes(depth_));
                    });
}

const std::byte* Panels::element(std::int64_t k, std::int64_t n) const {
  const std::int64_t in_unit = n % kPanelColumns * unit_depth_ + k % unit_depth_;
  return data_ + n / kPanelColumns * panel_bytes(depth_) + k / unit_depth_ * unit_bytes_ +
         in_unit * bytes_of(dtype_);
}

void Panels::pack_panel(std::int64_t column, std::int64_t first, std::int64_t depth,
                        std::byte* to) const {
  const std::int64_t columns = std::clamp<std::int64_t>(columns_ - column, 0, kPanelColumns);
  const std::int64_t along = format_ ? panel_bytes(first) / kPanelColumns : first;
  const std::int64_t offset = columns > 0 ? column * column_stride_ + along * depth_stride_ : 0;
  const Piece piece{data_ + offset * bytes_of(dtype_), depth, columns, depth_stride_,
                    column_stride_};
  if (format_) {
    ops::with_block(*format_, [&]<class Block>() { pack_blocks<Block>(piece, to); });
    return;
  }
  switch (dtype_) {
    case DType::f64: pack_floats<std::uint64_t, 1>(piece, to); break;
    case DType::f32: pack_floats<std::uint32_t, 1>(piece, to); break;
    case DType::f16: pack_floats<std::uint16_t, 1>(piece, to); break;
    default: pack_floats<std::uint16_t, 2>(piece, to);
  }
}

}  // namespace stoker::cpu
