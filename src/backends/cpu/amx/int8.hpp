// The product of simd/int8.hpp in tile registers, with the same bits. Only for `Target::amx`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/amx/lookahead.hpp"
#include "backends/cpu/amx/tiles.hpp"

namespace stoker::cpu::amx {

inline constexpr int kPassPanels = 2;
inline constexpr int kPassColumns = kPassPanels * kPanelColumns;

/// Groups of 32 rows times two panels, over a stretch of K.
struct Int8Pass {
  const std::byte* rows;  ///< For each group, its blocks.
  std::int64_t groups;
  std::int64_t blocks;
  Strip panels;
  std::byte* staging;  ///< Where the panels are unpacked, in L1.
  float* totals;       ///< [rows, kPassColumns]
  bool is_first;       ///< The totals begin at 0.
  Upcoming upcoming;
};

struct Int8Kernels {
  std::int64_t stretch;        ///< The most blocks of a pass.
  std::int64_t group_bytes;    ///< Of one block.
  std::int64_t staging_bytes;  ///< Likewise.

  /// Moves entries that `round_row` made into row `row` of successive blocks of a group.
  void (*place_row)(const std::byte* entries, std::int64_t blocks, std::byte* group,
                    std::int64_t row);
  void (*multiply)(const Int8Pass& pass, Tiles& tiles);
  /// Writes the totals of successive passes, each of `stride` rows, side by side.
  void (*write_row)(const float* totals, std::int64_t stride, std::int64_t passes, float* out,
                    bool past_cache);
};

const Int8Kernels& int8_kernels(Format format);

}  // namespace stoker::cpu::amx
