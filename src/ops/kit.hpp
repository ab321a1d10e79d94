// What operator records are written with: signatures, checks, samples and reference indexing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/dtypes.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "ops/exact.hpp"
#include "ops/records.hpp"

namespace stoker::ops {

using experimental::Array;
using experimental::Call;
using experimental::Cost;
using experimental::ErrorBound;
using experimental::make_options;
using experimental::Operator;
using experimental::parameter;
using experimental::Random;
using experimental::random_input;
using experimental::Sample;
using experimental::SampleInput;
using experimental::Signature;
using experimental::summation_bound;
using experimental::TensorSpec;

using Inputs = std::span<const Array>;
using Outputs = std::span<Array>;
using Samples = std::vector<Sample>;

/// For each dtype, a signature that holds it `count` times, and then `last` if given.
std::vector<Signature> uniform_signatures(std::span<const DType> dtypes, std::size_t count,
                                          std::optional<DType> last = {});

// These pass an input that was left out.
void expect_dtype(std::string_view name, const Tensor& input, std::span<const DType> allowed);
void expect_shape(std::string_view name, const Tensor& input, const Dims& shape);
/// An option held in a tensor replaces the number, so giving both is a mistake.
template <class T>
void expect_one_form(std::string_view name, const Tensor& input, const std::optional<T>& number,
                     const std::optional<T>& unset) {
  require(!input.defined() || !number || number == unset,
          "{} was given both as a tensor and as a number", name);
}

/// The bytes of all inputs and outputs.
double bytes_moved(const Call& call);
/// Of an operator whose every output element is a dot product with a row of its first input.
Cost product_cost(const Call& call);

template <class Options>
Sample sample(std::vector<SampleInput> inputs, Options options) {
  return {std::move(inputs), std::make_shared<Options>(std::move(options))};
}
template <class Options>
const Options& options_of(const void* options) {
  return *static_cast<const Options*>(options);
}

/// `values`, repeated as often as the shape needs.
SampleInput fixed_input(DType dtype, const Dims& shape, std::vector<Exact> values);
SampleInput index_input(DType dtype, const Dims& shape, std::int64_t limit);
/// Random blocks whose scales are of ordinary size: [rows, the bytes of `width` weights].
SampleInput quantised_input(Format format, std::int64_t rows, std::int64_t width);
SampleInput batched(SampleInput input);
/// `input`, with `value` at the row-major `index`.
SampleInput with_value(SampleInput input, std::int64_t index, Exact value);
/// Zeros, infinities, NaN, and the ends of the dtype's range.
std::vector<Exact> special_values(DType dtype);

/// The position in `shape` of a row-major index.
Dims position_of(std::int64_t index, const Dims& shape);
/// The element of `array`, broadcast as far as needed, at `position`.
Exact element_at(const Array& array, const Dims& position);
inline bool given(const Array& input) { return !input.values.empty(); }

/// The row-major indices of each line of `shape` along `axis`.
std::vector<std::vector<std::int64_t>> lines_along(int axis, const Dims& shape);

/// A quantised array's weights, by the formats' definitions.
Array decode(const Array& blocks, Format format);

}  // namespace stoker::ops
