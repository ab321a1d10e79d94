#include "backends/cpu/simd/halves.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/halves.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using hwy::bfloat16_t;
using hwy::float16_t;
using HalfBits = hn::Vec<decltype(kNarrowTag<std::uint16_t>)>;

template <class Half>
HWY_INLINE HalfBits round_to(Vector<float> values) {
  if constexpr (std::is_same_v<Half, float16_t>) {
    return hn::BitCast(kNarrowTag<std::uint16_t>, hn::DemoteTo(kNarrowTag<Half>, values));
  } else {
    // In integers, because AVX-512's own conversion flushes subnormals.
    const auto bits = as<std::int32_t>(values);
    const auto rounded = bits + splat(0x7fff) + (hn::ShiftRight<16>(bits) & splat(1));
    const auto is_nan = hn::RebindMask(kTag<std::int32_t>, hn::IsNaN(values));
    const auto high = hn::ShiftRight<16>(hn::IfThenElse(is_nan, bits | splat(0x400000), rounded));
    return hn::BitCast(kNarrowTag<std::uint16_t>, hn::DemoteTo(kNarrowTag<std::int16_t>, high));
  }
}

template <class Half>
void widen(const std::uint16_t* from, float* to, std::int64_t count) {
  for_each_step<float>(count, [=](auto step) {
    step.store(to_f32(hn::BitCast(kNarrowTag<Half>, step.load_narrow(from))), to);
  });
}

template <class Half>
void narrow(const float* from, std::uint16_t* to, std::int64_t count) {
  for_each_step<float>(count, [=](auto step) { step.store(round_to<Half>(step.load(from)), to); });
}

template <class Half>
constexpr HalfKernels kKernelsOf{widen<Half>, narrow<Half>};
constexpr std::array kKernels{kKernelsOf<float16_t>, kKernelsOf<bfloat16_t>};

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
