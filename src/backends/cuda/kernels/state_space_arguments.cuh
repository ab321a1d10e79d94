// What the host passes to causal_conv.cu, scan.cu and ssd.cu. Both sides compile this file.
#pragma once

#include "backends/cuda/kernels/arguments.cuh"

namespace stoker::cuda {

/// An operand of up to four axes. `data` is null if it was left out.
struct Strided {
  void* data;
  Index strides[4];
};

struct CausalConvArguments {
  Strided x, w, bias, history, y;
  Index batch, channels, steps, taps;
  bool across_channels;  ///< Neighbouring threads take neighbouring channels, and not steps.
  bool silu;
};

/// As in `ops::ScanCall`.
struct ScanArguments {
  Strided x, dt, y, b, c, a, h0, h;
  Index batch, steps, heads, groups, channels, states;
  bool softplus;
};

/// As in `gpu::ChunkPlan`.
struct ChunkArguments {
  ScanArguments scan;
  Index chunks, score_tiles, carried_runs;
  float* states;
  float* scores;
  float* decays;
};

}  // namespace stoker::cuda
