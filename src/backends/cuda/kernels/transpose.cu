// The last two methods of `gpu::MovePlan`.
#include "backends/cuda/kernels/index_map.cuh"

namespace stoker::cuda {

/// A block's part of a matrix whose target is dense along columns, and its source along rows.
template <class T, int kSide>
struct Tile {
  explicit Tile(const MoveArguments& args)
      : to_step(args.axes[1].to_step), from_step(args.axes[0].from_step) {
    const auto across = u32(ceil_div<Index>(args.axes[0].extent, kSide));
    const auto down = u32(ceil_div<Index>(args.axes[1].extent, kSide));
    const Index column = Index{blockIdx.x % across} * kSide;
    const Index row = Index{blockIdx.x / across % down} * kSide;
    const Row matrix = locate_row(args, blockIdx.x / across / down, 2);
    to = typed<T>(args.to, matrix.to + row * to_step + column);
    from = typed<T>(args.from, matrix.from + column * from_step + row);
    columns = min(args.axes[0].extent - column, Index{kSide});
    rows = min(args.axes[1].extent - row, Index{kSide});
  }

  Index to_step;
  Index from_step;
  T* to;
  const T* from;
  int columns;
  int rows;
};

template <class T, int kSquares>
void move_squares(const MoveArguments& args) {
  constexpr int kRun = 16 / sizeof(T);
  const Tile<T, kSquares * kRun> tile(args);
  // A warp reads runs of 128 bytes, and writes runs of 64.
  constexpr int kLanes = 4;
  constexpr int kWarpsAcross = kSquares / kLanes;
  const int column = (warp() % kWarpsAcross * kLanes + lane() % kLanes) * kRun;
  const int row = (warp() / kWarpsAcross * (32 / kLanes) + lane() / kLanes) * kRun;
  await_inputs();
  if (row >= tile.rows || column >= tile.columns) return;
  Chunk square[kRun];
#pragma unroll
  for (int c = 0; c < kRun; ++c)
    square[c] = *typed<Chunk>(tile.from + (column + c) * tile.from_step + row);
#pragma unroll
  for (int r = 0; r < kRun; ++r) {
    Vector<T, kRun> line;
#pragma unroll
    for (int c = 0; c < kRun; ++c) line[c] = bit_cast<Vector<T, kRun>>(square[c])[r];
    store_chunk(tile.to + (row + r) * tile.to_step + column, bit_cast<Chunk>(line));
  }
}

template <class T, int kSide>
void move_tiles(const MoveArguments& args) {
  constexpr int kLines = 256 / kSide;
  // The padding spreads a column over the banks.
  __shared__ T staged[kSide][kSide + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
  const Tile<T, kSide> tile(args);
  const int along = threadIdx.x % kSide;
  const int first = threadIdx.x / kSide;
  await_inputs();
  T values[kSide / kLines];
#pragma unroll
  for (int i = 0; i < kSide / kLines; ++i) {
    const int column = first + i * kLines;
    values[i] = column < tile.columns && along < tile.rows
                    ? tile.from[column * tile.from_step + along]
                    : T{};
  }
#pragma unroll
  for (int i = 0; i < kSide / kLines; ++i) staged[first + i * kLines][along] = values[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSide / kLines; ++i) {
    const int row = first + i * kLines;
    if (row < tile.rows && along < tile.columns)
      tile.to[row * tile.to_step + along] = staged[along][row];
  }
}

}  // namespace stoker::cuda
