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

template <class T>
T filled(u64 repeated_bits) {
  const u64 twice[]{repeated_bits, repeated_bits};
  T value;
  memcpy(&value, twice, sizeof value);
  return value;
}

/// This thread's row, and its place among the threads of that row.
inline Row own_row(const MoveArguments& args, Index& place) {
  const Index row = args.rank > 1 ? grid_thread() / args.row_threads : 0;
  place = grid_thread() - row * args.row_threads;
  return locate_row(args, row);
}

inline bool accept(const MoveArguments& args, Index index) {
  if (index >= 0 && index <= args.last_index) return true;
  *args.fault = args.fault_code;
  return false;
}

/// Moves the row on by its index, if it has one. False if that is out of range.
inline bool look_up(const MoveArguments& args, Row& row) {
  if (!args.indices.data) return true;
  Index index = read_index(args.indices, row.index);
  if (!accept(args, index)) return false;
  if (args.period != 0) {
    const Index periods = index / args.period;
    row.to += periods * args.period_step;
    index = index - periods * args.period + row.number;
    if (index >= args.period) index -= args.period;
  }
  (args.moves_target ? row.to : row.from) += index * args.lookup_step;
  return true;
}

template <class T>
Chunk reversed(const Chunk& chunk) {
  if constexpr (sizeof(T) == 8) return {chunk[2], chunk[3], chunk[0], chunk[1]};
  constexpr u32 kOrder = sizeof(T) == 4 ? 0x3210 : sizeof(T) == 2 ? 0x1032 : 0x0123;
  Chunk result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result[i] = __byte_perm(chunk[3 - i], 0, kOrder);
  return result;
}

}  // namespace stoker::cuda
