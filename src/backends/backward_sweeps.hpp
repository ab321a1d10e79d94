// The gradients that sweep lines, as every backend sees them.
#pragma once

#include "backends/sweep.hpp"
#include "ops/norm_backward.hpp"
#include "ops/routing_backward.hpp"

namespace stoker {

// The operands of these sweeps.
inline constexpr int kForward = 0;  ///< The forward's input, or a softmax's output.
inline constexpr int kDx = 1;
inline constexpr int kG = 2;
inline constexpr int kResidual = 3;

inline Sweep softmax_backward_sweep(const experimental::Call& call, Order order) {
  const Tensor& y = call.input(1);
  const int axis = resolve_axis(call.options<SoftmaxOptions>().dim, y.shape());
  return {y.shape(),
          ops::AxisSet::only(axis),
          {&y.strides(), &call.output().strides(), &call.input(0).strides()},
          order};
}

/// g has a stride of 0 along the lines. Counts are exact, so the order is free.
inline Sweep amax_backward_sweep(const experimental::Call& call) {
  const Tensor& x = call.input(1);
  const Dims g_strides = broadcast_strides(call.input(0), x.shape());
  return {x.shape(),
          ops::shared_axes(call),
          {&x.strides(), &call.output().strides(), &g_strides},
          Order::free};
}

inline Sweep norm_backward_sweep(const ops::NormBackwardCall& norm) {
  const Tensor& last = norm.residual.defined() ? norm.residual : norm.x;
  return {norm.x.shape(),
          ops::AxisSet::only(norm.x.rank() - 1),
          {&norm.x.strides(), &norm.dx.strides(), &norm.g.strides(), &last.strides()},
          Order::fixed};
}

}  // namespace stoker
