// The scatters and nonzero, as kernels see them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/loop_nest.hpp"
#include "stoker/experimental/call.hpp"
#include "stoker/ops/indexing.hpp"

namespace stoker::ops {

/// index_add or scatter_add, as independent lines along `dim`.
struct ScatterLines {
  enum Operand : std::uint8_t { out, base, idx, src };

  explicit ScatterLines(const experimental::Call& call);

  [[nodiscard]] std::int64_t step(Operand operand) const { return strides[operand][axis]; }

  int axis;
  Dims shape;  ///< Of the addends, to which the vector of index_add is broadcast.
  std::array<Dims, 4> strides;
  LoopNest lines;
  std::int64_t slots;    ///< In a line of the output.
  std::int64_t addends;  ///< In a line of src.
  /// Whether neighbouring lines of src lie closer together than the elements of one.
  bool abreast;
  /// Whether the lines leave some of the output untouched, so that the base must be copied first.
  bool leaves_gaps;
  /// For embedding_backward: an index whose addends are left out.
  std::optional<std::int64_t> skipped;
};

/// The bits of which any one makes an element of `dtype` other than zero.
std::uint64_t nonzero_bits(DType dtype);

}  // namespace stoker::ops
