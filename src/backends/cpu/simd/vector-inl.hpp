// Loads, stores and loops that all vector kernels share. Included once for each target.
#if defined(STOKER_CPU_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_VECTOR_INL
#undef STOKER_CPU_VECTOR_INL
#else
#define STOKER_CPU_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

/// Register tiles are arrays, which stay in registers only if their loops disappear.
#define STOKER_UNROLL _Pragma("GCC unroll 16")
#define STOKER_INLINE __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
inline constexpr hn::ScalableTag<T> kTag;
template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;
template <class T>
inline constexpr std::int64_t kLanes = hn::MaxLanes(kTag<T>);

inline constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

template <class T>
HWY_INLINE Vector<T> splat(T value) {
  return hn::Set(kTag<T>, value);
}

template <class T>
HWY_INLINE Vector<T> load(const T* from) {
  return hn::LoadU(kTag<T>, from);
}

template <class T>
HWY_INLINE void store(Vector<T> values, T* to) {
  hn::StoreU(values, kTag<T>, to);
}

/// The same bits as lanes of T.
template <class T, class V>
HWY_INLINE Vector<T> as(V values) {
  return hn::BitCast(kTag<T>, values);
}

/// 16-bit lanes, as many as a vector has floats.
template <class T>
inline constexpr hn::Rebind<T, hn::ScalableTag<float>> kHalfTag;
using HalfBits = hn::Vec<decltype(kHalfTag<std::uint16_t>)>;

HWY_INLINE Vector<float> widen_f16(HalfBits bits) {
  const Vector<float> values =
      hn::PromoteTo(kTag<float>, hn::BitCast(kHalfTag<hwy::float16_t>, bits));
  if constexpr (HWY_TARGET != HWY_SSE2) return values;
  // Highway's emulation reads infinity and NaN as large numbers.
  const Vector<float> special = hn::Or(values, as<float>(splat(0x7f800000)));
  return hn::IfThenElse(hn::Abs(values) > splat(65504.0F), special, values);
}

HWY_INLINE Vector<float> load_f16(const std::uint16_t* from) {
  return widen_f16(hn::LoadU(kHalfTag<std::uint16_t>, from));
}

/// Calls `body(row, vector)` on each place of a register tile.
template <int kRows, int kVectors, class Body>
HWY_INLINE void unrolled(const Body& body) {
  STOKER_UNROLL
  for (int row = 0; row < kRows; ++row) {
    STOKER_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) body(row, vector);
  }
}

/// `value`, computed here and in a register. Left alone, GCC reorders a chain of integer additions
/// until all of its terms are live at once, and spills them.
template <class V>
HWY_INLINE V pinned(V value) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(value.raw));
#endif
  return value;
}

/// A whole vector's worth of an array, from `index`.
struct WholeStep {
  std::int64_t index;

  template <class T>
  HWY_INLINE Vector<T> load(const T* array, T /*padding*/ = 0) const {
    return hn::LoadU(kTag<T>, array + index);
  }
  template <class T>
  HWY_INLINE void store(Vector<T> values, T* array) const {
    hn::StoreU(values, kTag<T>, array + index);
  }
};

/// The last few elements of an array. The lanes beyond them are loaded as `padding`.
struct TailStep {
  std::int64_t index;
  std::size_t count;

  template <class T>
  HWY_INLINE Vector<T> load(const T* array, T padding = 0) const {
    return hn::LoadNOr(splat(padding), kTag<T>, array + index, count);
  }
  template <class T>
  HWY_INLINE void store(Vector<T> values, T* array) const {
    hn::StoreN(values, kTag<T>, array + index, count);
  }
};

/// Calls `body` with each step over `count` elements, so that one body serves the tail too.
template <class T, class Body>
HWY_INLINE void for_each_step(std::int64_t count, const Body& body) {
  std::int64_t index = 0;
  for (; index + kLanes<T> <= count; index += kLanes<T>) body(WholeStep{index});
  if (index < count) body(TailStep{index, static_cast<std::size_t>(count - index)});
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
