// What the host passes to the loss, the optimiser and the gradients of the kernels that sweep
// lines. gpu/training.hpp explains their plans.
#pragma once

#include "backends/cuda/kernels/sweep_arguments.cuh"
#include "ops/padded_axis.hpp"

namespace stoker::cuda {

/// For the gradients of the softmaxes and of amax_to_shape.
struct LineGradientArguments {
  const void* x;  ///< The forward's input, or a softmax's output.
  void* dx;
  const void* g;
  Index steps[3];
  Teams teams;
  Walk<3> lines;  ///< Of x, dx and g, as are `steps`.
  Walk<1> along;  ///< Of x.
};

struct NormBackwardArguments {
  const void* x;
  void* dx;
  const void* g;
  const void* residual;
  const void* weight;
  double eps;
  double share;  ///< 1 over the length.
  Index team_count;
  Teams teams;
  Walk<4> lines;  ///< Of x, dx, g and residual, which are dense along a line.
};

/// A row of `partials` holds `width` terms for each output.
struct ColumnSumArguments {
  void* outputs[2];
  const void* partials;
  Index rows;
  Index columns;
  Index width;
};

struct PadBackwardArguments {
  static constexpr int kItems = 8;  ///< Of a thread.

  void* dx;
  const void* g;
  Index threads;
  Index row_threads;
  ops::PaddedAxes padding;
};

struct LossArguments {
  const void* logits;
  void* dlogits;
  Index strides[2];  ///< Between the rows of those two.
  Index rows;
  Scalars targets;
  Index ignore_index;
  Scalars scales;
  double scale;
  void* count;   ///< Null unless the gradient is divided by it.
  void* losses;  ///< Of each row.
  void* loss;
  bool averages;
  bool zero_if_empty;
  int kept_batches;  ///< How many of a row's batches fit in shared memory.
  Fault* fault;
  Teams teams;
};

struct AdamWArguments {
  static constexpr int kMost = 64;
  static constexpr int kBlockElements = 4096;

  struct Member {
    void* p;
    const void* g;
    void* m;
    void* v;
    void* rounded;  ///< May be null.
    Index count;
    unsigned first_block;
    Type rounded_type;
    bool in_runs;
  };

  Scalars lrs, steps, grad_scales;  ///< Each replaces its number, if it has data.
  double lr, step, grad_scale;
  double betas[2];
  double rests[2];  ///< 1 - beta
  double logs[2];   ///< Of each beta.
  double eps;
  double weight_decay;
  Fault* fault;
  int count;
  Member members[kMost];
};
static_assert(sizeof(AdamWArguments) <= 4096);

}  // namespace stoker::cuda
