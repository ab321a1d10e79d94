// Values of every dtype as `Exact` numbers. Slow and plain: kernels are judged against this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "stoker/experimental/sample.hpp"

namespace stoker::ops {

using experimental::Exact;

__extension__ using WideInteger = __int128;

inline constexpr Exact kInfinity = std::numeric_limits<Exact>::infinity();
inline constexpr Exact kNan = std::numeric_limits<Exact>::quiet_NaN();

/// The nearest value of a float dtype, ties to even. For an integer dtype: truncated and clamped.
Exact round_to(DType dtype, Exact value);
/// The low bits of `value`, as an integer dtype.
Exact wrap_to(DType dtype, WideInteger value);

/// By the rules of `cast`.
Exact cast_to(DType dtype, Exact value, bool from_integer);
Exact cast_to(DType dtype, const Scalar& value);
/// The bits of that element, for an option such as the value to fill with.
std::uint64_t bits_of(DType dtype, const Scalar& value);

Exact lowest_value(DType dtype);
Exact highest_value(DType dtype);
/// The spacing of a float dtype's values around `value`.
Exact ulp(DType dtype, Exact value);

Exact load(DType dtype, const std::byte* element);
/// `value` must be one of the dtype's.
void store(DType dtype, Exact value, std::byte* element);

}  // namespace stoker::ops
