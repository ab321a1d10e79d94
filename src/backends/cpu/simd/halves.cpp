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

template <class Half>
void widen(const std::uint16_t* from, float* to, std::int64_t count) {
  for_each_step<float>(count, [=](auto step) {
    step.store(to_f32(hn::BitCast(kNarrowTag<Half>, step.load_narrow(from))), to);
  });
}

template <class Half>
void narrow(const float* from, std::uint16_t* to, std::int64_t count) {
  for_each_step<float>(count, [=](auto step) {
    step.store(hn::BitCast(kNarrowTag<std::uint16_t>, from_f32<Half>(step.load(from))), to);
  });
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
