#pragma once

#include <array>
#include <cstdint>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/state_space.hpp"

namespace stoker::ops {

/// The operands of causal_conv1d. `bias` and `history` may be undefined.
struct CausalConvCall {
  explicit CausalConvCall(const experimental::Call& call);

  const Tensor& x;
  const Tensor& w;
  const Tensor& bias;
  const Tensor& history;
  const Tensor& y;
  bool silu;
  std::int64_t batch = x.shape()[0];
  std::int64_t channels = x.shape()[1];
  std::int64_t steps = x.shape()[2];
  std::int64_t taps = w.shape()[1];
};

/// A scan's operand on four axes, with a stride of 0 on those that it lacks.
struct ScanOperand {
  [[nodiscard]] std::int64_t offset(std::int64_t i, std::int64_t j, std::int64_t k,
                                    std::int64_t l = 0) const {
    return i * strides[0] + j * strides[1] + k * strides[2] + l * strides[3];
  }

  const Tensor& tensor;
  std::array<std::int64_t, 4> strides;
};

/// The operands of both scans in one form. selective_scan has one head and one group.
struct ScanCall {
  /// Refuses an output that is an input which kernels would read after they had overwritten it.
  explicit ScanCall(const experimental::Call& call);

  bool selective;  ///< Each channel has its own dt, and each of its states its own a.
  bool softplus;
  ScanOperand x, dt, y;  ///< [batch, step, head, channel]
  ScanOperand b, c;      ///< [batch, step, group, state]
  ScanOperand a, h0, h;  ///< [batch, head, channel, state]. h0 may be undefined.
  std::int64_t batch = x.tensor.shape()[0];
  std::int64_t steps = x.tensor.shape()[1];
  std::int64_t heads = selective ? 1 : x.tensor.shape()[2];
  std::int64_t groups = selective ? 1 : b.tensor.shape()[2];
  std::int64_t channels = x.tensor.shape()[-1];  ///< Of one head.
  std::int64_t states = b.tensor.shape()[-1];
};

}  // namespace stoker::ops
