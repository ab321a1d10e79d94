// What the host passes to the kernels that sweep lines. gpu/teams.hpp explains the terms.
#pragma once

#include "backends/cuda/kernels/arguments.cuh"

namespace stoker::cuda {

/// Lines that are split take two launches: one to measure each split, and one to write. Splits
/// that meet do both in one, and run along the grid's first axis so that they start together.
enum class Phase : unsigned char { whole, measure, write, meet };

struct Teams {
  Index length;
  Index span;
  void* partials;
  unsigned* finished;  ///< For each tile, how many of its splits are done.
  int splits;
  int member_bits;
  bool across;  ///< Neighbouring threads belong to neighbouring teams.
  Phase phase;
};

struct ReduceArguments {
  void* y;
  const void* x;
  bool averages;
  bool least;
  Teams teams;
  Walk<2> lines;  ///< Of x and y.
  Walk<1> along;
};

/// For cumsum and softmax.
struct LineArguments {
  void* y;
  const void* x;
  Index steps[2];
  Teams teams;
  Walk<2> lines;  ///< Of x and y, as are `steps`.
};

struct NormArguments {
  void* y;
  const void* x;
  void* sum;
  const void* residual;
  Scalars weight;
  Scalars bias;
  double eps;
  double share;  ///< 1 over the length.
  Index steps[4];
  Teams teams;
  Walk<4> lines;  ///< Of x, y, residual and sum, as are `steps`.
};

}  // namespace stoker::cuda
