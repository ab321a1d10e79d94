#pragma once

#include <cstddef>
#include <span>

#include "stoker/experimental/operator.hpp"

namespace stoker::verification {

struct Deviation {
  double share = 0;  ///< Of the bound. Infinite where no error is allowed.
  std::size_t index = 0;
};

/// The element of `actual` that comes closest to its bound, or goes farthest past it.
/// `allowance` is empty, or holds each element's extra room.
Deviation worst_deviation(const experimental::Array& exact, const experimental::Array& actual,
                          const experimental::ErrorBound& bound,
                          std::span<const experimental::Exact> allowance);

}  // namespace stoker::verification
