// Inputs for the operators that rank elements.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/kit.hpp"

namespace stoker::ops {

/// Few distinct values, so that there are ties, among them the two zeros.
inline SampleInput tied_input(DType dtype, const Dims& shape) {
  return {dtype, shape, [](Random& random, std::int64_t) -> Exact {
            return std::min(std::round(random.normal()), 0.0);
          }};
}

inline SampleInput special_input(DType dtype, std::int64_t width) {
  return fixed_input(dtype, {5, width}, special_values(dtype));
}

}  // namespace stoker::ops
