// How a packed quantised matrix lies. Both sides compile this file.
#pragma once

#include "backends/cuda/kernels/arguments.cuh"
#include "ops/quant/formats.hpp"

namespace stoker::cuda {

/// One field of all the groups of a matrix. Its rows are aligned to 16 bytes, for the copy engine.
struct Plane {
  /// In the order in which they follow one another.
  enum Kind : unsigned char { top, rest, headers, steps };
  static constexpr int kKinds = 4;
  /// The groups of a row that are copied to shared memory together.
  static constexpr int kStageGroups = 8;

  constexpr Plane(const quant::Layout& layout, int kind) {
    const int top_bits = layout.codes.bits() < 4 ? 2 : 4;
    const int by_kind[kKinds]{32 * top_bits, 32 * (layout.codes.bits() - top_bits),
                              256 / layout.weights * layout.header_bytes(),
                              kStageGroups * quant::packed_step_bytes(layout)};
    stage_bytes = by_kind[kind];
  }

  [[nodiscard]] constexpr Index row_bytes(Index groups) const {
    return groups * stage_bytes / kStageGroups;
  }
  [[nodiscard]] constexpr Index pitch(Index groups) const {
    return (row_bytes(groups) + 15) & ~Index{15};
  }
  /// What is copied of a row for a stage. The engine moves no less than 16 bytes.
  [[nodiscard]] constexpr int box_bytes() const { return (stage_bytes + 15) & ~15; }
  [[nodiscard]] constexpr bool is_swizzled() const { return stage_bytes == 128; }

  int stage_bytes = 0;  ///< Of a row. 0 if the format has no such field.
};

/// What a row takes in the planes before `kind`.
constexpr Index pitches_before(const quant::Layout& layout, int kind, Index groups) {
  Index sum = 0;
  for (int earlier = 0; earlier < kind; ++earlier) sum += Plane(layout, earlier).pitch(groups);
  return sum;
}

/// The same in a stage.
constexpr int boxes_before(const quant::Layout& layout, int kind) {
  int sum = 0;
  for (int earlier = 0; earlier < kind; ++earlier) sum += Plane(layout, earlier).box_bytes();
  return sum;
}

}  // namespace stoker::cuda
