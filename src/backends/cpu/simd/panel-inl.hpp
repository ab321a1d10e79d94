// Reads the units of a panel into vectors, one column a lane. Included once for each target.
#if defined(STOKER_CPU_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_PANEL_INL
#undef STOKER_CPU_PANEL_INL
#else
#define STOKER_CPU_PANEL_INL
#endif

#include "backends/cpu/matmul/panels.hpp"
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

using Words = Vector<std::int32_t>;
inline constexpr int kWordLanes = kLanes<std::int32_t>;

/// Fetches a line some way further on in a stream. Beyond 512 bytes, four streams read slower.
HWY_INLINE void prefetch_past(const void* address) {
  hwy::Prefetch(static_cast<const std::byte*>(address) + 448);
}

HWY_INLINE Words splat_word(std::uint32_t bits) { return splat(static_cast<std::int32_t>(bits)); }

/// Byte `index` of each word, unsigned.
HWY_INLINE Words byte_of(Words words, int index) {
  return hn::ShiftRightSame(words, 8 * index) & splat(0xff);
}

/// A vector's worth of a `PanelBlock`'s columns, from `column`.
template <class Block>
struct BlockColumns {
  using Packed = PanelBlock<Block>;

  const Packed* block;
  int column;

  HWY_INLINE Vector<float> d() const { return load_f16(block->scales[0] + column); }
  HWY_INLINE Vector<float> m() const { return load_f16(block->scales[1] + column); }

  /// The stored steps of groups 4 * quad to 4 * quad + 3, a byte each.
  HWY_INLINE Words steps(int quad) const { return unpack<Packed::kStepBits>(block->words, quad); }
  HWY_INLINE Words offset_steps(int quad) const { return steps(Packed::kGroups / 4 + quad); }
  HWY_INLINE Words step(int group) const {
    return byte_of(steps(group / 4), group % 4) - splat(Packed::kStepZero);
  }

  HWY_INLINE const WordRow* rows_of(int group) const {
    return block->words + Packed::kStepRows + group * Packed::kGroupRows;
  }
  /// Four stored codes, a byte each.
  HWY_INLINE Words codes(int group, int quad) const {
    return unpack<Packed::kBits>(rows_of(group), quad);
  }

 private:
  template <int kBits>
  HWY_INLINE Words unpack(const WordRow* rows, int quad) const {
    const QuadPlace place(quad, kBits);
    const Words low = as<std::int32_t>(load(rows[place.row] + column));
    if constexpr (kBits == 8) return low;
    const Words values = hn::ShiftRightSame(low, place.shift) & splat_word(place.low_mask);
    if (place.high_mask == 0) return values;
    const Words high = as<std::int32_t>(load(rows[place.row + 1] + column));
    return hn::OrAnd(values, hn::ShiftLeftSame(high, place.low_bits), splat_word(place.high_mask));
  }
};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
