// The rows of an index map.
#pragma once

#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/move_arguments.cuh"

namespace stoker::cuda {

/// Sixteen bytes in four registers, whatever the size of their elements.
using Chunk = Vector<u32, 4>;

/// Left to itself, the compiler splits a chunk that was put together from words.
inline void store_chunk(void* to, const Chunk& chunk) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(chunk[0]), "r"(chunk[1]),
               "r"(chunk[2]), "r"(chunk[3])
               : "memory");
}

/// Where position `at` reads a source of `length`. Negative for the constant.
inline Index source_position(Index at, Index length, Border border) {
  if (at >= 0 && at < length) return at;
  if (border == Border::constant) return -1;
  if (border == Border::replicate) return at < 0 ? 0 : length - 1;
  if (border == Border::reflect) return at < 0 ? -at : 2 * (length - 1) - at;
  return at < 2 * length ? at - length : at % length;
}

/// One row of a map. Its column j reads the source at j - before.
struct Row {
  Index to = 0;
  Index from = 0;
  Index index = 0;
  Index number = 0;
  Index before = 0;
  Index length = 0;
};

/// Of step `step` of the walk over the axes from `innermost` outward.
inline Row locate_row(const MoveArguments& args, Index step, int innermost = 1) {
  Row row{.before = args.axes[0].before, .length = args.from ? args.axes[0].length : 0};
#pragma unroll 1
  for (int i = innermost; i < args.rank; ++i) {
    const MoveArguments::Axis& axis = args.axes[i];
    const Index outer = i + 1 < args.rank ? step / axis.extent : 0;
    const Index position = step - outer * axis.extent;
    Index at = position;
    if (args.padded) {
      at = source_position(position - axis.before, axis.length, args.border);
      if (at < 0) row.length = 0;
    }
    row.to += position * axis.to_step;
    row.from += at * axis.from_step;
    row.index += position * axis.index_step;
    if (i == args.numbering_axis) row.number = position;
    step = outer;
  }
  if (args.banded) {
    row.before = max(row.number + args.band_first, Index{0});
    row.length = min(row.number + args.band_end, args.axes[0].extent) - row.before;
    row.from += row.before * args.axes[0].from_step;
  }
  return row;
}

}  // namespace stoker::cuda
