// What the host passes to the gradients of convolutions and scans. All operands are dense, and one
// that was left out is null. See backends/gpu/conv_scan_backward.hpp.
#pragma once

#include "backends/cuda/kernels/product_arguments.cuh"

namespace stoker::cuda {

/// As in `gpu::SumOfParts`.
struct PartsArguments {
  void* out;
  const void* sums;
  Index parts, inner, count, first, run, stride;
  int lanes;
};

/// As in `ops::PixelSum`. For tiles, both images are in runs.
struct PixelSumArguments {
  void* sums;
  const void* coarse;
  const void* fine;
  ConvArguments::Axis down, across;
  int batch, groups, rows, channels, part_length;
};

struct CausalGradientArguments {
  const void *g, *x, *w, *bias, *history;
  void *dx, *dhistory, *slopes, *dw_sums, *dbias_sums;
  Index count;
  int channels, steps, taps;
  bool silu;
};

/// As in `gpu::ScanPlan`, for one pass.
struct ScanGradientArguments {
  const void *g, *x, *dt, *a, *b, *c, *h0, *gh;
  void *dh0, *checkpoints, *channel_sums, *state_sums, *da_sums;
  Index channel_half, state_half;  ///< Where the sums of ddt and of dc begin.
  int batch, steps, heads, groups, channels, states;
  int segment_steps, segments, first, count;
  bool retreats, softplus;
};

}  // namespace stoker::cuda
