// The instruction sets that the kernels are compiled for. Include this before any Highway header.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | (HWY_AVX3_ZEN4 - 1))
#else
#define HWY_DISABLED_TARGETS (HWY_ALL_SVE | HWY_RVV)  // Tiles need vectors of a known size.
#define HWY_COMPILE_ONLY_STATIC
#endif

namespace stoker::cpu {

/// The baseline is SSE2 on x86-64 and NEON on AArch64. `avx512_dot` adds VNNI and bf16, and
/// `amx` adds tile registers to the same vector kernels.
enum class Target : std::uint8_t { baseline, avx2, avx512, avx512_dot, amx };

std::string_view to_string(Target target);

/// Those that this CPU runs, from the oldest.
std::vector<Target> supported_targets();

/// Whether the bf16 dot product beats widening to f32. It does on AMD; on Sapphire Rapids a prefill
/// takes 1.4 times as long with it.
bool has_fast_bf16_dot();

/// The newest supported target. Tests assign the others to it, while no kernel runs.
std::atomic<Target>& active_target();

}  // namespace stoker::cpu

/// The active target's version of `name`, a constant in each of Highway's namespaces.
#define STOKER_FOR_ACTIVE_TARGET(name)                                          \
  (*std::array<decltype(&HWY_STATIC_DISPATCH(name)), 5>{                        \
      &HWY_STATIC_DISPATCH(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_AVX3(name), \
      HWY_CHOOSE_AVX3_ZEN4(name),                                               \
      HWY_CHOOSE_AVX3_ZEN4(name)}[static_cast<std::size_t>(active_target().load())])
