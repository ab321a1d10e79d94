// A tile of a matrix product of halves, by four warps on the tensor cores. Each output adds the
// same runs of 16 products in the same order, whatever the tile's size and wherever it lies in it.
#pragma once

#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/product_arguments.cuh"

namespace stoker::cuda {

constexpr int kMmaThreads = 128;

/// Eight halves.
using Run = Vector<u32, 4>;

/// A step of one operand in shared memory, as the runs that it has in global memory: along the
/// depth or across it.
template <int kSize, bool kAlongDepth>
struct RunPanel {
  static constexpr int kWidth = kSize;
  static constexpr int kRuns = kWidth * kMmaDepth / 8;
  static constexpr int kRunsInLine = (kAlongDepth ? kMmaDepth : kWidth) / 8;
  /// A thread copies the same run of `kCopies` lines, this many apart.
  static constexpr int kLinesApart = kMmaThreads / kRunsInLine;
  static constexpr int kCopies = kRuns / kMmaThreads;

  static int own_run() { return threadIdx.x % kRunsInLine; }
  static int own_line(int copy) { return threadIdx.x / kRunsInLine + copy * kLinesApart; }

  /// Runs are shuffled within their lines, so that the same run of eight lines covers all banks.
  static int slot(int line, int run) { return line * kRunsInLine + (run ^ (line & 7)); }

  /// Zeros, with nothing read, unless `live`. `kReused` keeps the run in L1.
  template <bool kReused = false>
  static void start_copy(Run* panel, int copy, const void* source, bool live) {
    const u32 target = shared_address(panel + slot(own_line(copy), own_run()));
    if constexpr (kReused) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                   "r"(live ? 16 : 0));
    } else {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                   "r"(live ? 16 : 0));
    }
  }

  /// 16 of the width from `first`, by 16 of the depth from `k`, in the order of a left fragment.
  static Vector<u32, 4> fragment(const Run* panel, int first, int k) {
    const int i = first + (lane() & 8);
    k += lane() / 16 * 8;
    const int at = kAlongDepth ? slot(i + lane() % 8, k / 8) : slot(k + lane() % 8, i / 8);
    return load_matrices<!kAlongDepth>(panel + at);
  }
};

/// Each operand is a `RunPanel`, whose `fetch(panel)` starts the copies of its next step.
/// `writer_for` is as for `multiply_tile`. It takes `kMmaStages` steps of dynamic shared memory.
template <class Half, class Left, class Right, class WriterFor>
void multiply_on_tensor_cores(Left left, Right right, int steps, WriterFor writer_for) {
  constexpr int kRows = Left::kWidth / 2;  // Of a warp.
  constexpr int kColumns = Right::kWidth / 2;
  constexpr int kStageRuns = Left::kRuns + Right::kRuns;
  extern __shared__ Run stages[];
  const int own_row = warp() / 2 * kRows;
  const int own_column = warp() % 2 * kColumns;

  const auto fetch = [&](int step) {
    if (step < steps) {
      left.fetch(stages + step % kMmaStages * kStageRuns);
      right.fetch(stages + step % kMmaStages * kStageRuns + Left::kRuns);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
#pragma unroll 1
  for (int step = 0; step < kMmaStages - 1; ++step) fetch(step);

  float sums[kRows / 16][kColumns / 8][4] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kMmaStages - 2) : "memory");
    __syncthreads();
    const Run* stage = stages + step % kMmaStages * kStageRuns;
#pragma unroll
    for (int k = 0; k < kMmaDepth; k += 16) {
      Vector<u32, 4> a[kRows / 16];
#pragma unroll
      for (int i = 0; i < kRows / 16; ++i) a[i] = Left::fragment(stage, own_row + 16 * i, k);
#pragma unroll
      for (int j = 0; j < kColumns / 16; ++j) {
        const Vector<u32, 4> b = Right::fragment(stage + Left::kRuns, own_column + 16 * j, k);
#pragma unroll
        for (int i = 0; i < kRows / 16; ++i) {
          mma<Half>(sums[i][2 * j], a[i].items, b[0], b[2]);
          mma<Half>(sums[i][2 * j + 1], a[i].items, b[1], b[3]);
        }
      }
      // Here the tensor cores have work while the addresses are made.
      if (k == 0) fetch(step + kMmaStages - 1);
    }
  }
  __syncthreads();

  // The sums pass through shared memory, to leave it in whole rows.
  constexpr int kPitch = kColumns + 8;
  float* own = reinterpret_cast<float*>(stages) + warp() * kRows * kPitch;
#pragma unroll
  for (int i = 0; i < kRows / 8; ++i) {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
      const float* pair = sums[i / 2][j] + i % 2 * 2;
      store<2>(own + (8 * i + lane() / 4) * kPitch + 8 * j + lane() % 4 * 2, {pair[0], pair[1]});
    }
  }
  __syncwarp();
  constexpr int kLanesInRow = kColumns / 4;
  const int column = lane() % kLanesInRow * 4;
  const auto write = writer_for(own_column + column);
#pragma unroll 2
  for (int row = lane() / kLanesInRow; row < kRows; row += 32 / kLanesInRow) {
    write(own_row + row, load<4>(own + row * kPitch + column));
  }
  __syncthreads();
}

}  // namespace stoker::cuda
