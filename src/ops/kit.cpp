#include "ops/kit.hpp"

#include "core/names.hpp"

namespace stoker::ops {

std::vector<Signature> uniform_signatures(std::span<const DType> dtypes, std::size_t count,
                                          std::optional<DType> last) {
  std::vector<Signature> signatures;
  for (const DType dtype : dtypes) {
    Signature& signature = signatures.emplace_back(count, dtype);
    if (last) signature.push_back(*last);
  }
  return signatures;
}

void expect_dtype(std::string_view name, const Tensor& input, std::span<const DType> allowed) {
  if (!input.defined() || is_among(input.dtype(), allowed)) return;
  fail(ErrorCode::invalid_argument, "{} must have one of the dtypes {}, got {}", name,
       join(allowed), input.dtype());
}

void expect_shape(std::string_view name, const Tensor& input, const Dims& shape) {
  require(!input.defined() || input.shape() == shape, "{} must have the shape {}, got {}", name,
          shape, input.shape());
}

double bytes_moved(const Call& call) {
  std::size_t bytes = 0;
  for (const Tensor* input : call.inputs) bytes += byte_count(*input);
  for (const Tensor& output : call.outputs) bytes += byte_count(output);
  return static_cast<double>(bytes);
}

Cost product_cost(const Call& call) {
  const auto depth = static_cast<double>(call.input(0).shape()[-1]);
  return {2 * depth * static_cast<double>(call.output().numel()), bytes_moved(call)};
}

SampleInput fixed_input(DType dtype, const Dims& shape, std::vector<Exact> values) {
  return {dtype, shape, [values = std::move(values)](Random&, std::int64_t index) {
            return values[index % std::ssize(values)];
          }};
}

SampleInput index_input(DType dtype, const Dims& shape, std::int64_t limit) {
  return {dtype, shape, [limit](Random& random, std::int64_t) {
            return static_cast<Exact>(random.below(limit));
          }};
}

SampleInput batched(SampleInput input) {
  input.batched = true;
  return input;
}

SampleInput with_value(SampleInput input, std::int64_t index, Exact value) {
  input.draw = [index, value, draw = std::move(input.draw)](Random& random, std::int64_t at) {
    return at == index ? value : draw(random, at);
  };
  return input;
}

std::vector<Exact> special_values(DType dtype) {
  std::vector<Exact> values{0, 1, -1, lowest_value(dtype), highest_value(dtype)};
  if (is_integer(dtype) || dtype == DType::boolean) return values;
  values.insert(values.end(), {-0.0L, kInfinity, -kInfinity, kNan, ulp(dtype, 0), -ulp(dtype, 0)});
  return values;
}

Dims position_of(std::int64_t index, const Dims& shape) {
  Dims position = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    position[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return position;
}

Exact element_at(const Array& array, const Dims& position) {
  std::int64_t index = 0;
  for (int axis = -array.shape.size(); axis < 0; ++axis) {
    index = index * array.shape[axis] + (array.shape[axis] == 1 ? 0 : position[axis]);
  }
  return array.values.at(index);
}

std::vector<std::vector<std::int64_t>> lines_along(int axis, const Dims& shape) {
  const std::int64_t step = dense_strides(shape)[axis];
  std::vector<std::vector<std::int64_t>> lines;
  for (std::int64_t first = 0; first < element_count(shape); ++first) {
    if (position_of(first, shape)[axis] != 0) continue;
    std::vector<std::int64_t>& line = lines.emplace_back();
    for (std::int64_t i = 0; i < shape[axis]; ++i) line.push_back(first + i * step);
  }
  return lines;
}

}  // namespace stoker::ops

namespace stoker::experimental {

std::uint64_t Random::bits() {  // SplitMix64
  std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30U) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27U) * 0x94d049bb133111eb;
  return z ^ z >> 31U;
}

std::int64_t Random::below(std::int64_t limit) {
  require(limit > 0, "no index lies below {}", limit);
  return static_cast<std::int64_t>(bits() >> 1U) % limit;
}

double Random::uniform() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

double Random::normal() {
  double sum = 0;
  for (int i = 0; i < 4; ++i) sum += uniform();
  return (sum - 2) * 1.7320508075688772;
}

SampleInput random_input(DType dtype, const Dims& shape, double scale) {
  return {dtype, shape, [dtype, scale](Random& random, std::int64_t) -> Exact {
            if (dtype == DType::boolean) return static_cast<Exact>(random.below(2));
            return is_integer(dtype) ? ops::wrap_to(dtype, random.bits()) : random.normal() * scale;
          }};
}

ErrorBound summation_bound(const Signature& dtypes) {
  switch (dtypes.back()) {
    case DType::f64: return {.relative = 1e-11};
    case DType::f32: return {.relative = 2e-5};
    case DType::f16: return {.relative = 2e-3};
    case DType::bf16: return {.relative = 1.2e-2};
    default: return {};
  }
}

Cost cost_of(const Call& call) {
  if (call.op->cost) return call.op->cost(call);
  return {static_cast<double>(call.output().numel()), ops::bytes_moved(call)};
}

}  // namespace stoker::experimental
