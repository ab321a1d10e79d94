// What the host passes to the kernels of matrix products and convolutions.
#pragma once

#include "backends/cuda/kernels/arguments.cuh"

namespace stoker::cuda {

struct GemmArguments {
  /// As in `ops::ProductBatch`.
  struct BatchAxis {
    Index extent, a_stride, b_stride, out_stride;
  };
  Matrix out = {};
  Matrix a = {};
  Matrix b = {};
  QuantMatrix quantised = {};  ///< In place of b, as its transpose.
  Scalars bias = {};
  Scalars rows = {};  ///< If left out: all.
  Fault* fault = nullptr;
  Index m = 0, n = 0, k = 0;
  Index products = 1;
  bool saturate = false;
  bool out_in_runs = false;  ///< Of four, aligned.
  int batch_rank = 0;
  BatchAxis batch[12] = {};
};

/// As in `gpu::ConvRuns::Copy`.
struct RunsArguments {
  void* runs;
  const void* source;
  Index strides[5];
  unsigned extents[5];
  unsigned count;
  int channels;
};

struct ConvArguments {
  /// As in `ops::ConvAxis`.
  struct Axis {
    int inputs, outputs, taps, origin, stride, dilation, first_tap, tap_step;
  };
  void* y;  ///< The phase's first output, and the strides are those between its outputs.
  const void* x;
  const void* w;
  Scalars bias;
  Index y_strides[4];
  /// For tiles, these two are in runs, and their channels are blocks.
  Index x_strides[5];  ///< Group, channel, image, row, column.
  Index w_strides[5];  ///< Group, channel, out channel, row, column.
  Axis down, across;
  int batch, groups, in_channels, out_channels;
  bool y_in_runs;  ///< Of four, aligned.
};

/// Of the tensor cores' tiles: the depth of a step, and how many are on their way at once.
constexpr int kMmaDepth = 64;
constexpr int kMmaStages = 3;

}  // namespace stoker::cuda
