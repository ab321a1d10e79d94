#pragma once

#include <cstdint>

#include "stoker/experimental/call.hpp"

namespace stoker::ops {

/// The operands of causal_conv1d_backward. The optional ones and their gradients may be undefined.
struct CausalConvBackwardCall {
  explicit CausalConvBackwardCall(const experimental::Call& call);

  const Tensor &g, &x, &w, &bias, &history;
  const Tensor &dx, &dw, &dbias, &dhistory;
  bool silu;
  std::int64_t batch = x.shape()[0];
  std::int64_t channels = x.shape()[1];
  std::int64_t steps = x.shape()[2];
  std::int64_t taps = w.shape()[1];
};

/// The operands of either scan's backward, with the sizes of `ScanCall`. With q for the gradient of
/// the state h after a step, and e for q times the decayed state before it, each step gives
///   q  += g c                  dc = the sum over channels of g h
///   s   = the sum of q b       db = the sum over channels of q delta x
///   dx  = delta s              ddelta = x s + the sum of e a
///   da += e delta              q *= exp(delta a), for the step before.
struct ScanBackwardCall {
  explicit ScanBackwardCall(const experimental::Call& call);

  const Tensor &g, &x, &dt, &a, &b, &c, &h0, &gh;  ///< The last two may be undefined,
  const Tensor &dx, &ddt, &da, &db, &dc, &dh0;     ///< and so may the last of these.
  bool selective;
  bool softplus;
  std::int64_t batch = x.shape()[0];
  std::int64_t steps = x.shape()[1];
  std::int64_t heads = selective ? 1 : x.shape()[2];
  std::int64_t groups = selective ? 1 : b.shape()[2];
  std::int64_t channels = x.shape()[-1];
  std::int64_t states = b.shape()[-1];
};

}  // namespace stoker::ops
