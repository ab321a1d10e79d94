// What the records of the movement, indexing and cache operators share.
#pragma once

#include <optional>
#include <string_view>

#include "ops/kit.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::ops {

template <class T>
const T& required(const std::optional<T>& option, std::string_view name) {
  require(option.has_value(), "the option `{}` is required", name);
  return *option;
}

/// Kernels see only the size of what they move, so one dtype of each size gets all of `samples`,
/// and the others get the first.
Samples by_size(const Signature& dtypes, Samples samples);

/// The row-major index of a position in `shape`.
std::int64_t index_of(const Dims& position, const Dims& shape);

/// Sets each element of `out` to `value(position)`.
void tabulate(Array& out, const std::function<Exact(Dims position)>& value);

// What pad shares with its gradient.
std::vector<experimental::Parameter> border_parameters();
/// It checks the options.
Dims padded_shape(const Dims& x, const PadOptions& options);
Exact padded_value(const Array& x, const PadOptions& options, Dims position);

/// Of an operator that reads one element for each that it writes.
Cost cost_of_output(const Call& call);

}  // namespace stoker::ops
