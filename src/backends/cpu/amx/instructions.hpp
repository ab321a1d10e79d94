// The instructions of Intel's AMX. They are written as assembly, because GCC 12's intrinsics do not
// say what memory they touch, and take no template argument for a register.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "backends/cpu/amx/tiles.hpp"

namespace stoker::cpu::amx {

/// The roles of the eight registers. Four of sums begin at `kSums`, and two of the others.
inline constexpr int kSums = 0;
inline constexpr int kLeft = 4;
inline constexpr int kRight = 6;

struct alignas(64) Config {
  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};
static_assert(sizeof(Config) == 64);

inline void configure(const Config& config) { asm volatile("ldtilecfg %0" : : "m"(config)); }
inline void release() { asm volatile("tilerelease"); }

template <int kTile>
void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <int kTile>
void load(const void* from, std::int64_t stride = kTileRowBytes) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
void store(void* to, std::int64_t stride = kTileRowBytes) {
  asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

/// Adds left times right to the sums. The elements are std::int8_t, std::uint8_t or `Bf16Pair`.
template <int kTo, int kA, int kB, class A, class B = A>
void multiply_add() {
#define STOKER_TILE_PRODUCT(name) \
  asm volatile(name " %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kTo), "i"(kA), "i"(kB))
  // NOLINTBEGIN(bugprone-branch-clone): the instructions differ
  if constexpr (std::is_same_v<A, Bf16Pair>) {
    STOKER_TILE_PRODUCT("tdpbf16ps");
  } else if constexpr (std::is_unsigned_v<A>) {
    static_assert(std::is_signed_v<B>);
    STOKER_TILE_PRODUCT("tdpbusd");
  } else if constexpr (std::is_unsigned_v<B>) {
    STOKER_TILE_PRODUCT("tdpbsud");
  } else {
    STOKER_TILE_PRODUCT("tdpbssd");
  }
  // NOLINTEND(bugprone-branch-clone)
#undef STOKER_TILE_PRODUCT
}

}  // namespace stoker::cpu::amx
