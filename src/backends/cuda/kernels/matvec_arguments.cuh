// What the host passes for a `gpu::MatvecChain`.
#pragma once

#include "backends/cuda/kernels/staged_arguments.cuh"
#include "backends/cuda/kernels/sweep_arguments.cuh"

namespace stoker::cuda {

struct ChainedRopeArguments {
  /// As in `gpu::CachedElements`.
  struct Cache {
    void* data;
    Scalars index;
    Index last_index, index_step, run_step;
    unsigned first, count, run;
    Fault fault;
  };

  void* out;  ///< The product's.
  const void* cos;
  const void* sin;
  Scalars position;
  Index cos_stride, sin_stride, table_rows;
  unsigned head_size;
  unsigned turned;  ///< The elements before the first head that is not.
  Cache cache;
  Fault* fault;
};

struct MatvecChainArguments {
  struct Norm {
    const void* x;
    const void* residual;  ///< Null in an rms_norm, and so is `sum`.
    const void* weight;
    void* sum;
    float eps;
    float share;  ///< 1 over the length.
    Teams teams;
  };
  struct Gate {
    void* out;
    float parameters[2];
  };

  MatvecArguments product = {};
  Norm norm = {};
  Gate gate = {};
  ChainedRopeArguments rope = {};
};

struct StagedChainArguments {
  StagedArguments product;
  ChainedRopeArguments rope = {};
};

}  // namespace stoker::cuda
