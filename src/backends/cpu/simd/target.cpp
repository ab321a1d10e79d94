#include "backends/cpu/simd/target.hpp"

#include <hwy/targets.h>

#include <array>

namespace stoker::cpu {

std::string_view to_string(Target target) {
  const auto names = std::to_array<std::string_view>(
      {hwy::TargetName(HWY_STATIC_TARGET), "AVX2", "AVX-512", "AVX-512 with VNNI and bf16"});
  return names.at(static_cast<std::size_t>(target));
}

std::vector<Target> supported_targets() {
  std::int64_t usable = hwy::SupportedTargets();
  // Highway reports ZEN4 on AMD alone, though Intel's SPR has all of its instructions.
  if ((usable & HWY_AVX3_SPR) != 0) usable |= HWY_AVX3_ZEN4;
  usable &= HWY_TARGETS;

  std::vector<Target> targets{Target::baseline};
  if ((usable & HWY_AVX2) != 0) targets.push_back(Target::avx2);
  if ((usable & HWY_AVX3) != 0) targets.push_back(Target::avx512);
  if ((usable & HWY_AVX3_ZEN4) != 0) targets.push_back(Target::avx512_dot);
  return targets;
}

bool has_fast_bf16_dot() { return (hwy::SupportedTargets() & HWY_AVX3_ZEN4) != 0; }

std::atomic<Target>& active_target() {
  static std::atomic<Target> target = supported_targets().back();
  return target;
}

}  // namespace stoker::cpu
