#include "backends/cpu/simd/halves.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/halves.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

struct F16 {
  static HWY_INLINE Vector<float> widen(HalfBits bits) { return widen_f16(bits); }
  static HWY_INLINE HalfBits narrow(Vector<float> values) {
    return hn::BitCast(kHalfTag<std::uint16_t>, hn::DemoteTo(kHalfTag<hwy::float16_t>, values));
  }
};

struct Bf16 {
  static HWY_INLINE Vector<float> widen(HalfBits bits) {
    return as<float>(hn::ShiftLeft<16>(hn::PromoteTo(kTag<std::uint32_t>, bits)));
  }
  /// In integers, because AVX-512's own conversion flushes subnormals.
  static HWY_INLINE HalfBits narrow(Vector<float> values) {
    const auto bits = as<std::int32_t>(values);
    const auto rounded = bits + splat(0x7fff) + (hn::ShiftRight<16>(bits) & splat(1));
    const auto is_nan = hn::RebindMask(kTag<std::int32_t>, hn::IsNaN(values));
    const auto high = hn::ShiftRight<16>(hn::IfThenElse(is_nan, bits | splat(0x400000), rounded));
    return hn::BitCast(kHalfTag<std::uint16_t>, hn::DemoteTo(kHalfTag<std::int16_t>, high));
  }
};

template <class Half>
void widen(const std::uint16_t* from, float* to, std::int64_t count) {
  std::int64_t i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>) {
    store(Half::widen(hn::LoadU(kHalfTag<std::uint16_t>, from + i)), to + i);
  }
  if (const auto rest = static_cast<std::size_t>(count - i); rest > 0) {
    const HalfBits bits = hn::LoadN(kHalfTag<std::uint16_t>, from + i, rest);
    hn::StoreN(Half::widen(bits), kTag<float>, to + i, rest);
  }
}

template <class Half>
void narrow(const float* from, std::uint16_t* to, std::int64_t count) {
  std::int64_t i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>) {
    hn::StoreU(Half::narrow(load(from + i)), kHalfTag<std::uint16_t>, to + i);
  }
  if (const auto rest = static_cast<std::size_t>(count - i); rest > 0) {
    const HalfBits bits = Half::narrow(hn::LoadN(kTag<float>, from + i, rest));
    hn::StoreN(bits, kHalfTag<std::uint16_t>, to + i, rest);
  }
}

template <class Half>
constexpr HalfKernels kKernelsOf{widen<Half>, narrow<Half>};
constexpr std::array kKernels{kKernelsOf<F16>, kKernelsOf<Bf16>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

const HalfKernels& half_kernels(DType half) {
  return STOKER_FOR_ACTIVE_TARGET(kKernels)[half == DType::f16 ? 0 : 1];
}

}  // namespace stoker::cpu
#endif
