#include "runtime/verify/compare.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/dtypes.hpp"
#include "ops/exact.hpp"

namespace stoker::verification {
namespace {

using experimental::Exact;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

Exact finite_rms(std::span<const Exact> values) {
  Exact squares = 0;
  Exact count = 0;
  for (const Exact value : values) {
    if (!std::isfinite(value)) continue;
    squares += value * value;
    ++count;
  }
  return count > 0 ? std::sqrt(squares / count) : 0;
}

double share_of_bound(DType dtype, Exact exact, Exact actual, const experimental::ErrorBound& bound,
                      Exact summation_room) {
  const Exact rounded = ops::round_to(dtype, exact);
  if (std::isnan(rounded) || std::isnan(actual)) {
    return std::isnan(rounded) == std::isnan(actual) ? 0 : kUnbounded;
  }
  if (actual == rounded) {
    // The sign of a zero sum depends on the order of its terms.
    const bool sign_matters = exact == 0 && bound.relative == 0;
    return sign_matters && std::signbit(actual) != std::signbit(exact) ? kUnbounded : 0;
  }
  if (!is_float(dtype) || std::isinf(exact)) return kUnbounded;

  Exact room = std::max<Exact>(bound.ulps * ops::ulp(accumulator_of(dtype), exact), bound.absolute);
  if (room > 0 && is_half(dtype)) room += ops::ulp(dtype, exact) / 2;
  room = std::max(room, summation_room);
  if (std::isinf(actual)) {
    return ops::round_to(dtype, exact + std::copysign(room, exact)) == actual ? 1 : kUnbounded;
  }
  return static_cast<double>(std::abs(actual - exact) / room);
}

}  // namespace

Deviation worst_deviation(const experimental::Array& exact, const experimental::Array& actual,
                          const experimental::ErrorBound& bound, std::span<const Exact> allowance) {
  const Exact rms = bound.relative > 0 ? finite_rms(exact.values) : 0;
  Deviation worst;
  for (std::size_t i = 0; i < exact.values.size(); ++i) {
    const Exact value = exact.values[i];
    const Exact room =
        bound.relative * (std::abs(value) + 2 * rms) + (allowance.empty() ? 0 : allowance[i]);
    const double share = share_of_bound(actual.dtype, value, actual.values[i], bound, room);
    if (share > worst.share) worst = {share, i};
  }
  return worst;
}

}  // namespace stoker::verification
