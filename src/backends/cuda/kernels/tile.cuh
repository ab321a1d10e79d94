// A tile of a matrix product, by 256 threads in plain arithmetic. Each output is one chain of
// multiply-adds along the depth, so its bits depend on nothing else in the call.
#pragma once

#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

constexpr int kTileThreads = 256;

/// A step of one operand. Rows are padded, so that a column's elements fall in different banks.
template <class W, int kDepth, int kWidth>
using Panel = W[kDepth][kWidth + 4];

template <class W>
W multiply_add(W a, W b, W sum) {
  if constexpr (kInteger<W>) {
    return a * b + sum;
  } else {
    return fma(a, b, sum);
  }
}

/// Each operand has a `kDepth` and a `kWidth`. Its `fetch()` loads the next step into registers,
/// where that waits during the step before it, and `stage(panel)` then puts it in shared memory.
/// `writer_for(column)` gives what takes `(row, sums)` for four columns from that one.
template <class W, class Left, class Right, class WriterFor>
void multiply_tile(Left left, Right right, Index steps, WriterFor writer_for) {
  constexpr int kDepth = Right::kDepth;
  // A thread has squares of 4 x 4 outputs, 64 apart.
  constexpr int kDown = Left::kWidth / 64;
  constexpr int kAcross = Right::kWidth / 64;
  // Two `Panel`s each, spelt out: an array of that alias crashes NVRTC 12.
  alignas(16) __shared__ W left_panels[2][kDepth][Left::kWidth + 4];
  alignas(16) __shared__ W right_panels[2][kDepth][Right::kWidth + 4];
  // A warp is 4 x 8 threads, whose loads each take one pass over the banks.
  const int own_row = (warp() / 2 * 4 + lane() / 8) * 4;
  const int own_column = (warp() % 2 * 8 + lane() % 8) * 4;

  Vector<W, 4> sums[4 * kDown][kAcross] = {};
  if (steps > 0) left.fetch(), right.fetch();
  for (Index step = 0; step < steps; ++step) {
    const int turn = step & 1;
    left.stage(left_panels[turn]);
    right.stage(right_panels[turn]);
    __syncthreads();
    if (step + 1 < steps) left.fetch(), right.fetch();
#pragma unroll 8
    for (int k = 0; k < kDepth; ++k) {
      Vector<W, 4> a[kDown];
      Vector<W, 4> b[kAcross];
#pragma unroll
      for (int i = 0; i < kDown; ++i) a[i] = load<4>(&left_panels[turn][k][own_row + 64 * i]);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) b[j] = load<4>(&right_panels[turn][k][own_column + 64 * j]);
#pragma unroll
      for (int i = 0; i < 4 * kDown; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * kAcross; ++j) {
          W& sum = sums[i][j / 4][j % 4];
          sum = multiply_add(a[i / 4][i % 4], b[j / 4][j % 4], sum);
        }
      }
    }
  }
  __syncthreads();

#pragma unroll
  for (int j = 0; j < kAcross; ++j) {
    const auto write = writer_for(own_column + 64 * j);
#pragma unroll
    for (int i = 0; i < 4 * kDown; ++i) write(own_row + i / 4 * 64 + i % 4, sums[i][j]);
  }
}

}  // namespace stoker::cuda
