// The 128 x 64 tile of f32 products that the passes of ssd.cu share. Each of 128 threads holds 8 x
// 8 sums, and operands pass through shared memory in slabs that are 16 deep.
#pragma once

#include "backends/cuda/kernels/state_space.cuh"

namespace stoker::cuda {

constexpr int kRows = 128;
constexpr int kColumns = 64;
constexpr int kDepth = 16;
using Run = Vector<float, 4>;

/// Where the rows are steps they are dealt out, so that a thread's row i lies in slab i and the
/// triangle of earlier steps is the same work for all threads.
inline int step_at(int place) { return (place / 64 * 4 + place % 4) * kDepth + place % 64 / 4; }

/// Part of a matrix in aligned runs of four, with zeros outside.
template <class T>
struct Patch {
  Vector<T, 4> read(int row, int column) const {
    return row < rows && column < columns ? load<4>(data + row * stride + column) : Vector<T, 4>{};
  }

  const T* data;
  Index stride;
  int rows;
  int columns;
};

/// The padding halves the bank conflicts of a turned panel.
template <int kWidth>
using Slab = float[kDepth][kWidth + 4];

template <int kWidth>
Slab<kWidth>& slab() {
  __shared__ __align__(16) Slab<kWidth> values;
  return values;
}

/// A thread's share of an operand's next slab. The patch is [depth, width], or if `kTurned`
/// [width, depth].
template <class T, int kWidth, bool kTurned>
struct Panel {
  static constexpr int kRuns = kWidth * kDepth / 4 / kRows;

  static int depth_of(int i) {
    return kTurned ? threadIdx.x % 4 * 4 : (i * kRows + threadIdx.x) / (kWidth / 4);
  }
  static int place_of(int i) {
    return kTurned ? (i * kRows + threadIdx.x) / 4 : threadIdx.x % (kWidth / 4) * 4;
  }

  void fetch(int first) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const int place = kTurned && kWidth == kRows ? step_at(place_of(i)) : place_of(i);
      runs[i] =
          kTurned ? patch.read(place, first + depth_of(i)) : patch.read(first + depth_of(i), place);
    }
  }

  void stage(int first) const {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      Run run = widen(runs[i]);
      if (scales != nullptr) {
        const float scale = scales[kTurned ? place_of(i) : first + depth_of(i)];
#pragma unroll
        for (int e = 0; e < 4; ++e) run[e] *= scale;
      }
      if constexpr (kTurned) {
#pragma unroll
        for (int e = 0; e < 4; ++e) slab<kWidth>()[depth_of(i) + e][place_of(i)] = run[e];
      } else {
        store(&slab<kWidth>()[depth_of(i)][place_of(i)], run);
      }
    }
  }

  Patch<T> patch;
  const float* scales = nullptr;  ///< For the patch's rows; by place if it is turned.
  Vector<T, 4> runs[kRuns];
};

struct Tile {
  static int row_of(int i) { return i / 4 * 64 + threadIdx.x / 8 * 4 + i % 4; }
  static int column_of(int half) { return half * 32 + threadIdx.x % 8 * 4; }

  /// Adds the product of the two slabs. Given the number of a slab of steps, it leaves out the
  /// steps after each row's own. Weighing them by 0 would let a later NaN into earlier results.
  template <int kUnrolled>
  void multiply(int diagonal = -1) {
#pragma unroll kUnrolled
    for (int k = 0; k < kDepth; ++k) {
      const Run left[]{load<4>(&slab<kRows>()[k][row_of(0)]),
                       load<4>(&slab<kRows>()[k][row_of(4)])};
      const Run right[]{load<4>(&slab<kColumns>()[k][column_of(0)]),
                        load<4>(&slab<kColumns>()[k][column_of(1)])};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i < diagonal || (i == diagonal && k > int(threadIdx.x / 8))) continue;
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          sums[i][j / 4][j % 4] =
              fmaf(left[i / 4][i % 4], right[j / 4][j % 4], sums[i][j / 4][j % 4]);
        }
      }
    }
  }

  template <int kUnrolled, class Left, class Right>
  void accumulate(Left left, Right right, int depth) {
    left.fetch(0);
    right.fetch(0);
    for (int first = 0; first < depth; first += kDepth) {
      __syncthreads();
      left.stage(first);
      right.stage(first);
      __syncthreads();
      left.fetch(first + kDepth);
      right.fetch(first + kDepth);
      multiply<kUnrolled>();
    }
  }

  /// Calls `visit(place of the row, first column, run)`.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) visit(row_of(i / 2), column_of(i % 2), sums[i / 2][i % 2]);
  }

  Run sums[8][2] = {};
};

}  // namespace stoker::cuda
