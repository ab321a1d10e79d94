// Loads, stores and loops that all vector kernels share. Included once for each target.
#if defined(STOKER_CPU_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_VECTOR_INL
#undef STOKER_CPU_VECTOR_INL
#else
#define STOKER_CPU_VECTOR_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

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

/// Lanes of T, as many as a vector has floats.
template <class T>
inline constexpr hn::Rebind<T, hn::ScalableTag<float>> kNarrowTag;

/// From float, hwy::float16_t or hwy::bfloat16_t.
template <class V>
HWY_INLINE Vector<float> to_f32(V stored) {
  using Stored = hn::TFromV<V>;
  if constexpr (std::is_same_v<Stored, float>) {
    return stored;
  } else if constexpr (std::is_same_v<Stored, hwy::float16_t> && HWY_TARGET == HWY_SSE2) {
    // Highway's emulation reads infinity and NaN as large numbers.
    const Vector<float> values = hn::PromoteTo(kTag<float>, stored);
    const Vector<float> special = hn::Or(values, as<float>(splat(0x7f800000)));
    return hn::IfThenElse(hn::Abs(values) > splat(65504.0F), special, values);
  } else {
    return hn::PromoteTo(kTag<float>, stored);
  }
}

template <class Stored>
HWY_INLINE Vector<float> load_as_f32(const Stored* from) {
  return to_f32(hn::LoadU(kNarrowTag<Stored>, from));
}

/// Each lane's high half is the nearest bf16. In integers, because AVX-512's own conversion flushes
/// subnormals.
HWY_INLINE Vector<std::int32_t> bf16_in_high_half(Vector<float> values) {
  const auto bits = as<std::int32_t>(values);
  const auto rounded = bits + splat(0x7fff) + (hn::ShiftRight<16>(bits) & splat(1));
  const auto is_nan = hn::RebindMask(kTag<std::int32_t>, hn::IsNaN(values));
  return hn::IfThenElse(is_nan, bits | splat(0x400000), rounded);
}

/// To float, hwy::float16_t or hwy::bfloat16_t, with ties to even.
template <class Stored>
HWY_INLINE auto from_f32(Vector<float> values) {
  if constexpr (std::is_same_v<Stored, float>) {
    return values;
  } else if constexpr (std::is_same_v<Stored, hwy::float16_t>) {
    return hn::DemoteTo(kNarrowTag<Stored>, values);
  } else {
    const auto high = hn::ShiftRight<16>(bf16_in_high_half(values));
    return hn::BitCast(kNarrowTag<Stored>, hn::DemoteTo(kNarrowTag<std::int16_t>, high));
  }
}

/// The bits of two vectors' worth of a half type, in fewer instructions than one by one.
template <class Half>
HWY_INLINE Vector<std::uint16_t> halves_from_f32(Vector<float> first, Vector<float> second) {
  if constexpr (std::is_same_v<Half, hwy::float16_t>) {
    return hn::Combine(kTag<std::uint16_t>,
                       hn::BitCast(kNarrowTag<std::uint16_t>, from_f32<Half>(second)),
                       hn::BitCast(kNarrowTag<std::uint16_t>, from_f32<Half>(first)));
  } else {
#if HWY_TARGET == HWY_AVX3_ZEN4 && HWY_AVX3_HAVE_F32_TO_BF16C
    // One instruction in place of thirteen, unless there is a subnormal for it to flush.
    constexpr int kSubnormal = 0x20;
    if (HWY_LIKELY(_kortestz_mask16_u8(_mm512_fpclass_ps_mask(first.raw, kSubnormal),
                                       _mm512_fpclass_ps_mask(second.raw, kSubnormal)))) {
      return as<std::uint16_t>(hn::OrderedDemote2To(kTag<Half>, first, second));
    }
#endif
    return hn::ConcatOdd(kTag<std::uint16_t>, as<std::uint16_t>(bf16_in_high_half(second)),
                         as<std::uint16_t>(bf16_in_high_half(first)));
  }
}

/// With `past_cache`, an aligned vector goes straight to memory. See `writes_past_cache`.
template <class V>
HWY_INLINE void store(V values, hn::TFromV<V>* to, bool past_cache) {
  constexpr std::size_t kBytes = hn::DFromV<V>().MaxBytes();
  if constexpr (kBytes >= 16) {
    if (past_cache && reinterpret_cast<std::uintptr_t>(to) % kBytes == 0) {
      hn::Stream(values, hn::DFromV<V>(), to);
      return;
    }
  }
  hn::StoreU(values, hn::DFromV<V>(), to);
}

HWY_INLINE Vector<float> load_f16(const std::uint16_t* from) {
  return load_as_f32(reinterpret_cast<const hwy::float16_t*>(from));
}

/// Covers `count` items with as many tiles of each size in turn as fit, calling `body(first, size)`
/// with the size as a constant. The last size is 1.
template <int... kSizes, class Body>
HWY_INLINE void for_each_tile(std::int64_t count, const Body& body) {
  std::int64_t first = 0;
  const auto cover = [&](auto size) STOKER_INLINE {
    for (; first + size <= count; first += size) body(first, size);
  };
  (cover(std::integral_constant<int, kSizes>()), ...);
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
  HWY_INLINE auto load_narrow(const T* array) const {
    return hn::LoadU(kNarrowTag<T>, array + index);
  }
  template <class V>
  HWY_INLINE void store(V values, hn::TFromV<V>* array, bool past_cache = false) const {
    HWY_NAMESPACE::store(values, array + index, past_cache);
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
  HWY_INLINE auto load_narrow(const T* array) const {
    return hn::LoadN(kNarrowTag<T>, array + index, count);
  }
  template <class V>
  HWY_INLINE void store(V values, hn::TFromV<V>* array, bool /*past_cache*/ = false) const {
    hn::StoreN(values, hn::DFromV<V>(), array + index, count);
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
