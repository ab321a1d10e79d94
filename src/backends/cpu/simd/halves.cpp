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

/// Keeps the compiler from building vectors lane by lane.
HWY_INLINE std::uint16_t in_register(std::uint16_t value) {
  asm("" : "+r"(value));
  return value;
}

void look_up(const std::uint16_t* table, const std::uint16_t* from, std::uint16_t* to,
             std::int64_t count, bool past_cache) {
  // Scalar loads, which are quicker than gathers. A block's results are read back as vectors only
  // after the next block's, since a load that spans several recent stores stalls.
  constexpr std::int64_t kBlock = 128;
  std::array<std::array<std::uint16_t, kBlock>, 2> results;
  const std::int64_t blocks = count / kBlock;
  for (std::int64_t block = 0; block <= blocks; ++block) {
    const std::uint16_t* keys = from + block * kBlock;
    for (std::int64_t line = 0; block < blocks && line < kBlock; line += 32) {
      hwy::Prefetch(keys + line + 2048);
      _Pragma("GCC unroll 32") for (int i = 0; i < 32; ++i) {
        results[block % 2][line + i] = in_register(table[keys[line + i]]);
      }
    }
    for (std::int64_t i = 0; block > 0 && i < kBlock; i += kLanes<std::uint16_t>) {
      store(load(&results[(block - 1) % 2][i]), to + (block - 1) * kBlock + i, past_cache);
    }
  }
  for (std::int64_t i = blocks * kBlock; i < count; ++i) to[i] = table[from[i]];
}

constexpr auto kLookUp = &look_up;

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

void look_up_halves(const std::uint16_t* table, const std::uint16_t* from, std::uint16_t* to,
                    std::int64_t count, bool past_cache) {
  STOKER_FOR_ACTIVE_TARGET(kLookUp)(table, from, to, count, past_cache);
}

}  // namespace stoker::cpu
#endif
