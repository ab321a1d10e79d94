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

  /// Multiplies `x` [tokens, inputs] into the first rows of `buffer`, and gives those rows.
  /// `buffer` may be f32 where `x` is a half type.
  Tensor operator()(const Tensor& x, const Tensor& buffer, const Contract& contract) const;
};

}  // namespace stoker::models
