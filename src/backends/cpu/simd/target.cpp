#include "backends/cpu/simd/target.hpp"

#include <hwy/targets.h>

#include <array>

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace stoker::cpu {
namespace {

/// Linux lets a process use the tile registers once it has asked. It refuses if some thread's
/// signal stack has no room for them.
bool obtain_tiles() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr unsigned kWanted = 1U << 22U | 1U << 24U | 1U << 25U;  // AMX-BF16, -TILE and -INT8
  constexpr int kRequestPermission = 0x1023;                       // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;                                    // XFEATURE_XTILEDATA
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kWanted) == kWanted &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace

std::string_view to_string(Target target) {
  const auto names =
      std::to_array<std::string_view>({hwy::TargetName(HWY_STATIC_TARGET), "AVX2", "AVX-512",
                                       "AVX-512 with VNNI and bf16", "AVX-512 and AMX"});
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
  if (targets.back() == Target::avx512_dot && obtain_tiles()) targets.push_back(Target::amx);
  return targets;
}

bool has_fast_bf16_dot() { return (hwy::SupportedTargets() & HWY_AVX3_ZEN4) != 0; }

std::atomic<Target>& active_target() {
  static std::atomic<Target> target = supported_targets().back();
  return target;
}

}  // namespace stoker::cpu
