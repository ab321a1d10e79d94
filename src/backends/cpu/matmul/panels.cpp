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

/// Writes `kCount` quads, which `quad(index)` gives, to one column of `rows`.
template <int kBits, int kCount, class Source>
void put_quads(const Source& quad, WordRow* rows, std::int64_t column) {
  std::array<std::uint32_t, (kCount * kBits + 7) / 8> words{};
#pragma GCC unroll 8
  for (int index = 0; index < kCount; ++index) {
    const QuadPlace place(index, kBits);
    const quant::Quad values = quad(index);
    words[place.row] |= (values & place.low_mask) << place.shift;
    if (place.high_mask != 0) words[place.row + 1] |= (values & place.high_mask) >> place.low_bits;
  }
  for (std::size_t row = 0; row < words.size(); ++row) rows[row][column] = words[row];
}

template <Format kFormat>
[[gnu::flatten]] void put_block(const quant::Byte* block, std::byte* to, std::int64_t column) {
  static constexpr quant::Layout kFrom = ops::kLayout<kFormat>;
  constexpr PanelBlock kTo(kFrom);
  constexpr int kBits = kFrom.codes.bits();
  std::memcpy(to + column * kFrom.d_bytes(), block + kFrom.d_at, kFrom.d_bytes());
  if constexpr (kFrom.affine) std::memcpy(to + kTo.m + column * 2, block + kFrom.d_at + 2, 2);
  if constexpr (kFrom.has_steps()) {
    put_quads<kFrom.steps.bits(), kFrom.step_count() / 4>(
        [&](int quad) { return kFrom.quad(kFrom.steps, block, quad); },
        reinterpret_cast<WordRow*>(to + kTo.steps), column);
  }
#pragma GCC unroll 8
  for (int span = 0; span < kFrom.weights / 32; ++span) {
    put_quads<kBits, 8>([&](int quad) { return kFrom.quad(kFrom.codes, block, 8 * span + quad); },
                        reinterpret_cast<WordRow*>(to + kTo.codes) + span * kBits, column);
  }
}

void pack_blocks(Format format, const Piece piece, std::byte* panel) {
  const quant::Layout& layout = ops::layout_of(format);
  const auto put = ops::for_format(format, []<Format kFormat>() { return put_block<kFormat>; });
  const int bytes = PanelBlock(layout).bytes;
  std::array<quant::Byte, 2 * kLongestBlock> gathered;
  for (std::int64_t index = 0; index < piece.depth / layout.weights; ++index, panel += bytes) {
    if (piece.columns < kPanelColumns) std::fill_n(panel, bytes, std::byte{});
    for (std::int64_t n = 0; n < piece.columns; ++n) {
      const auto* from = reinterpret_cast<const quant::Byte*>(piece.data) +
                         n * piece.column_stride + index * layout.bytes * piece.depth_stride;
      if (piece.depth_stride != 1) {
        for (int i = 0; i < layout.bytes; ++i) gathered[i] = from[i * piece.depth_stride];
        from = gathered.data();
      }
      put(from, panel, n);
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
    unit_bytes_ = PanelBlock(ops::layout_of(*format)).bytes;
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
  const std::int64_t along = format_ ? first / unit_depth_ * block_size(*format_).bytes : first;
  const std::int64_t offset = columns > 0 ? column * column_stride_ + along * depth_stride_ : 0;
  const Piece piece{data_ + offset * bytes_of(dtype_), depth, columns, depth_stride_,
                    column_stride_};
  if (format_) {
    pack_blocks(*format_, piece, to);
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
