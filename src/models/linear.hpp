#pragma once

#include <cstdint>
#include <vector>

#include "stoker/contract.hpp"
#include "stoker/packed_weight.hpp"
#include "stoker/tensor.hpp"

namespace stoker::models {

/// One or more projections of the same input, with their outputs side by side.
struct Linear {
  /// One weight, unless the projections come in different formats.
  std::vector<PackedWeight> weights;
  Tensor bias;

  [[nodiscard]] std::int64_t outputs() const;

  /// `x` is [tokens, inputs].
  Tensor operator()(const Tensor& x, const Contract& contract) const;
  /// `out` may be f32 where `x` is a half type.
  void apply_into(const Tensor& out, const Tensor& x, const Contract& contract) const;
};

}  // namespace stoker::models
