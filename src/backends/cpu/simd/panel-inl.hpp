// Reads the units of a panel into vectors, one column a lane. Included once for each target.
#if defined(STOKER_CPU_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_PANEL_INL
#undef STOKER_CPU_PANEL_INL
#else
#define STOKER_CPU_PANEL_INL
#endif

#include "backends/cpu/device/host.hpp"
#include "backends/cpu/matmul/panels.hpp"
#include "backends/cpu/simd/vector-inl.hpp"
#include "ops/quant.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

using Words = Vector<std::int32_t>;
inline constexpr int kWordLanes = kLanes<std::int32_t>;

/// Fetches a line some way further on in a stream.
HWY_INLINE void prefetch_past(const void* address) {
  hwy::Prefetch(static_cast<const std::byte*>(address) + kStreamBytesAhead);
}

HWY_INLINE Words splat_word(std::uint32_t bits) { return splat(static_cast<std::int32_t>(bits)); }

/// Byte `index` of each word, unsigned.
HWY_INLINE Words byte_of(Words words, int index) {
  return hn::ShiftRightSame(words, 8 * index) & splat(0xff);
}

/// What is added to each entry of a book to make it an unsigned byte: no more than is needed, so
/// that small ones keep small sums.
constexpr int book_zero(const quant::Book& book) {
  int lowest = 0;
  for (int code = 0; code < 16; ++code) lowest = std::min(lowest, book[code]);
  return lowest < -16 ? 128 : -lowest;
}

/// A value, as kernels get it, is an unsigned byte that is this much too large.
constexpr int value_zero(const quant::Layout& layout) {
  return layout.has_book() ? book_zero(layout.book) : layout.codes.zero;
}

/// A layout, with all that follows from it for reading a panel.
struct PanelFormat : quant::Layout {
  constexpr explicit PanelFormat(const quant::Layout& layout)
      : quant::Layout(layout), place(layout), zero(value_zero(layout)) {
    for (int code = 0; code < 16; ++code)
      values[code] = static_cast<quant::Byte>(book[code] + zero);
  }

  PanelBlock place;
  int zero;
  alignas(16) quant::Byte values[16] = {};  ///< The book.
};

/// A vector's worth of a `PanelBlock`'s columns, from `column`. Where the format is a constant, all
/// its branches fold away.
struct BlockColumns {
  const std::byte* block;
  int column;

  HWY_INLINE Vector<float> d(const PanelFormat& format) const {
    if (format.d_type == quant::ScaleType::f16) return load_f16(at<std::uint16_t>(0) + column);
    if (format.d_type == quant::ScaleType::f32) return load(at<float>(0) + column);
    const Words e = hn::PromoteTo(
        kTag<std::int32_t>, hn::LoadU(kNarrowTag<std::uint8_t>, at<std::uint8_t>(0) + column));
    // Below 2, the power of two is subnormal.
    return as<float>(hn::Max(hn::ShiftLeft<23>(e - splat(1)), hn::ShiftLeft<21>(e + splat(1))));
  }
  HWY_INLINE Vector<float> m(const PanelFormat& format) const {
    return load_f16(at<std::uint16_t>(format.place.m) + column);
  }

  /// The stored steps 4 * quad to 4 * quad + 3, a byte each.
  HWY_INLINE Words steps(const PanelFormat& format, int quad) const {
    return unpack(at<WordRow>(format.place.steps), quad, format.steps.bits());
  }
  HWY_INLINE Words step(const PanelFormat& format, int index) const {
    return byte_of(steps(format, index / 4), index % 4) - splat(format.steps.zero);
  }

  /// The rows of codes from the block's weight `first`, which must begin one.
  HWY_INLINE const WordRow* rows_from(const PanelFormat& format, int first) const {
    return at<WordRow>(format.place.codes) + first * format.codes.bits() / 32;
  }
  /// Four values, a byte each.
  HWY_INLINE Words values(const PanelFormat& format, const WordRow* rows, int quad) const {
    const Words codes = unpack(rows, quad, format.codes.bits());
    if (!format.has_book()) return codes;
    return hn::TableLookupBytes(hn::LoadDup128(kTag<std::uint8_t>, format.values), codes);
  }

  template <class T>
  HWY_INLINE const T* at(int offset) const {
    return reinterpret_cast<const T*>(block + offset);
  }

 private:
  HWY_INLINE Words unpack(const WordRow* rows, int quad, int bits) const {
    const QuadPlace place(quad, bits);
    const Words low = as<std::int32_t>(load(rows[place.row] + column));
    if (bits == 8) return low;
    const Words values = hn::ShiftRightSame(low, place.shift) & splat_word(place.low_mask);
    if (place.high_mask == 0) return values;
    const Words high = as<std::int32_t>(load(rows[place.row + 1] + column));
    return hn::OrAnd(values, hn::ShiftLeftSame(high, place.low_bits), splat_word(place.high_mask));
  }
};

template <Format kFormat>
inline constexpr PanelFormat kPanelFormat(ops::kLayout<kFormat>);

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
