#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "stoker/experimental/call.hpp"
#include "stoker/ops/optimizer.hpp"

namespace stoker::ops {

/// One parameter's part in a call of adamw_update, which may be several calls joined. The last four
/// may be undefined.
struct AdamWPart {
  static constexpr std::size_t kInputs = 8;

  static std::size_t count(const experimental::Call& call) { return call.inputs.size() / kInputs; }
  static AdamWPart of(const experimental::Call& call, std::size_t index) {
    const auto own = call.inputs.subspan(index * kInputs, kInputs);
    return {*own[0], *own[1], *own[2], *own[3], *own[4], *own[5], *own[6], *own[7]};
  }

  const Tensor& p;
  const Tensor& g;
  const Tensor& m;
  const Tensor& v;
  const Tensor& rounded;
  const Tensor& lr;
  const Tensor& step;
  const Tensor& grad_scale;
};

}  // namespace stoker::ops
