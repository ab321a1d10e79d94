// How a call of a few rows against a packed weight of halves is laid out for matvec_strips.comp.
#pragma once

#include "backends/vulkan/tiles.hpp"
#include "ops/matmul.hpp"

namespace stoker::vulkan {

/// For a dense x [m, k] and result. It is the row `cooperative_fixed_packed` wherever it `suits`.
class StripMatvec {
 public:
  /// `reserved_bytes` of shared memory are left to the caller.
  explicit StripMatvec(const Call& call, Index reserved_bytes = 0);

  [[nodiscard]] bool suits() const;

  /// With all but what the source and the sink may add.
  [[nodiscard]] Shader shader(bool may_flush = false) const;
  [[nodiscard]] Index workgroups() const;
  /// More than a large GPU runs at once. They then cannot take on a norm, which each would repeat.
  [[nodiscard]] bool has_many_strips() const { return workgroups() > 256; }

 private:
  [[nodiscard]] Index together() const { return tokens_ == 1 ? 1 : matrices_.shape().rows; }
  [[nodiscard]] int threads() const;
  /// The depth that shared memory holds at a time, or 0 if it is too small.
  [[nodiscard]] Index chunk() const;

  const Call& call_;
  ops::MatmulCall p_;
  Matrices matrices_;
  Index tokens_;
  Index reserved_bytes_;
};

}  // namespace stoker::vulkan
