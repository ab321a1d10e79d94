// The dot product of a group's codes with rounded activations, in the way that suits each target.
// Included once for each target.
#if defined(STOKER_CPU_BYTE_DOT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_BYTE_DOT_INL
#undef STOKER_CPU_BYTE_DOT_INL
#else
#define STOKER_CPU_BYTE_DOT_INL
#endif

#include <type_traits>

#include "backends/cpu/simd/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

/// Two 16-bit integers in a word.
constexpr std::int32_t pair_of(int low, int high) { return high * 0x10000 | (low & 0xffff); }

/// The dot product of the 16-bit halves of each word.
HWY_INLINE Words dot_pairs(Words a, Words b) {
  return hn::WidenMulPairwiseAdd(kTag<std::int32_t>, as<std::int16_t>(a), as<std::int16_t>(b));
}

/// The same, added to `sum`: one instruction with VNNI.
HWY_INLINE Words dot_pairs(Words a, Words b, Words sum) {
  Words rest = splat(0);
  sum = hn::ReorderWidenMulAccumulate(kTag<std::int32_t>, as<std::int16_t>(a), as<std::int16_t>(b),
                                      sum, rest);
  return hn::RearrangeToOddPlusEven(sum, rest);
}

HWY_INLINE Vector<std::int16_t> dot_byte_pairs(Words unsigned_bytes, Words signed_bytes) {
  return hn::SatWidenMulPairwiseAdd(kTag<std::int16_t>, as<std::uint8_t>(unsigned_bytes),
                                    as<std::int8_t>(signed_bytes));
}

// Each way has the same parts:
//   start(low, high)  a sum's first value, given what cancels the codes' zero point in the low and
//                     in the high halves of the group's quads
//   kPlanes, plane(codes, index)   the stored codes as `add` takes them, from the highest bits
//   add(sum, codes, activations)
//   finish(sum), finish(sum, prepare_step(step))   the group's 32-bit total, alone or scaled

struct WholeCodes {
  static constexpr int kPlanes = 1;
  static HWY_INLINE Words plane(Words codes, int /*index*/) { return codes; }
};

struct WordSums : WholeCodes {
  static HWY_INLINE Words prepare_step(Words step) { return step; }
  static HWY_INLINE Words finish(Words sum) { return sum; }
  static HWY_INLINE Words finish(Words sum, Words step) { return sum * step; }
};

/// One instruction for four products: VNNI, or NEON's dot.
struct QuadDot : WordSums {
  static std::int32_t start(int low, int high) { return low + high; }
  static HWY_INLINE Words add(Words sum, Words codes, Words x) {
    return hn::SumOfMulQuadAccumulate(kTag<std::int32_t>, as<std::uint8_t>(codes),
                                      as<std::int8_t>(x), sum);
  }
};

/// Narrow codes: the sums of a whole group fit 16 bits, so they are widened only once.
struct NarrowDot : WholeCodes {
  static std::int32_t start(int low, int high) { return pair_of(low, high); }
  static HWY_INLINE Words add(Words sum, Words codes, Words x) {
    return as<std::int32_t>(as<std::int16_t>(sum) + dot_byte_pairs(codes, x));
  }
  static HWY_INLINE Words prepare_step(Words step) {
    return hn::OrAnd(hn::ShiftLeft<16>(step), step, splat(0xffff));
  }
  static HWY_INLINE Words finish(Words sum) { return dot_pairs(sum, splat(pair_of(1, 1))); }
  static HWY_INLINE Words finish(Words sum, Words step) { return dot_pairs(sum, step); }
};

/// Codes whose sums fit 16 bits only in pairs.
struct PairDot : WordSums {
  static std::int32_t start(int low, int high) { return low + high; }
  static HWY_INLINE Words add(Words sum, Words codes, Words x) {
    return sum + dot_pairs(as<std::int32_t>(dot_byte_pairs(codes, x)), splat(pair_of(1, 1)));
  }
};

/// 8-bit codes, two of whose products would saturate. Each nibble is summed as a narrow code, which
/// asks less of the multipliers' ports than moving the signs to the activations does.
struct NibbleDot : NarrowDot {
  static constexpr int kPlanes = 2;
  static std::int32_t start(int low, int high) { return pair_of(low / 16, high / 16); }
  static HWY_INLINE Words plane(Words codes, int index) {
    return (index == 0 ? hn::ShiftRight<4>(codes) : codes) & splat(0x0f0f0f0f);
  }
};

inline constexpr bool kHasQuadDot = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL;

constexpr bool has_narrow_sums(const PanelFormat& format) {
  const int largest = format.zero > 0 ? format.zero : format.codes.highest();
  return largest * 127 * format.group / 2 <= 0x7fff;
}

template <Format kFormat>
using ByteDot =
    std::conditional_t<kHasQuadDot, QuadDot,
                       std::conditional_t<kPanelFormat<kFormat>.zero == 128, NibbleDot,
                                          std::conditional_t<has_narrow_sums(kPanelFormat<kFormat>),
                                                             NarrowDot, PairDot>>>;

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
