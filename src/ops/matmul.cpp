#include "ops/matmul.hpp"

#include <algorithm>

#include "core/left_out.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

Dims batch_shape(const Dims& a, const Dims& b) {
  require(a.size() >= 2 && b.size() >= 2 && a[-1] == b[-2],
          "expected a [..., M, K] and b [..., K, N], got {} and {}", a, b);
  Dims batch = a.size() >= b.size() ? leading(a, a.size() - 2) : leading(b, b.size() - 2);
  for (int axis = -std::min(a.size(), b.size()); axis < -2; ++axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || (b[axis] > 0 && a[axis] % b[axis] == 0),
            "the batch axes of {} and {} neither broadcast nor group", a, b);
    batch[axis + 2] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return batch;
}

void infer(const Call& call, std::span<TensorSpec> outputs) {
  const MatmulCall product(call);
  const DType dtype = call.options<MatmulOptions>().out_dtype.value_or(product.a.dtype());
  const auto packing = experimental::packing_of(product.b).value_or(experimental::Packing{});
  require(!packing.format, "b is quantised; use matmul_quant");
  require(!packing.transposed, "b was packed as its transpose; pack it as [K, N]");
  expect_shape("bias", product.bias, {product.n});
  expect_dtype("bias", product.bias, std::array{dtype});
  outputs[0] = {dtype, product.batch};
  outputs[0].shape.push_back(product.m);
  outputs[0].shape.push_back(product.n);
}

/// Where the matrix of `operand` begins that meets the result's element at `position`.
std::int64_t matrix_start(const Array& operand, const Dims& position, const Dims& result) {
  std::int64_t index = 0;
  for (int axis = -operand.shape.size(); axis < -2; ++axis) {
    index = index * operand.shape[axis] + position[axis] / (result[axis] / operand.shape[axis]);
  }
  return index * operand.shape[-2] * operand.shape[-1];
}

void reference(Inputs inputs, const void* /*options*/, Outputs outputs) {
  const Array& a = inputs[0];
  const Array& b = inputs[1];
  Array& y = outputs[0];
  const std::int64_t depth = a.shape[-1];
  const std::int64_t width = b.shape[-1];
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    const Dims position = position_of(i, y.shape);
    const std::int64_t row = matrix_start(a, position, y.shape) + position[-2] * depth;
    const std::int64_t column = matrix_start(b, position, y.shape) + position[-1];
    Exact sum = inputs.size() > 2 ? inputs[2].values[position[-1]] : 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      sum += a.values[row + k] * b.values[column + k * width];
    }
    y.values[i] = sum;
  }
}

Samples samples_of(const Signature& dtypes, bool biased,
                   std::initializer_list<std::pair<Dims, Dims>> shapes) {
  Samples samples;
  for (const auto& [a, b] : shapes) {
    Sample& added = samples.emplace_back(
        sample({random_input(dtypes[0], a), random_input(dtypes[1], b)}, MatmulOptions{dtypes[2]}));
    added.inputs[0].batched = b.size() == 2;
    if (biased) added.inputs.push_back(random_input(dtypes[2], {b[-1]}, 4));
  }
  return samples;
}

Samples samples(const Signature& dtypes, bool biased) {
  Samples all = samples_of(dtypes, biased,
                           {{{5, 24}, {24, 9}},
                            {{1, 1088}, {1088, 83}},
                            {{3, 264}, {264, 200}},
                            {{8, 4160}, {4160, 24}},
                            {{72, 320}, {320, 136}},
                            {{137, 67}, {67, 75}},
                            {{2, 3, 5, 16}, {16, 40}},
                            {{3, 16, 24}, {3, 24, 8}},
                            {{2, 6, 5, 9}, {3, 9, 4}},
                            {{1, 4, 7}, {2, 3, 7, 3}},
                            {{3, 2, 0}, {3, 0, 3}},
                            {{2, 0}, {0, 3}},
                            {{0, 4}, {4, 3}}});
  // A zero must not hide the NaN that it meets.
  all[0].inputs[0] = with_value(all[0].inputs[0], 2, 0);
  all[0].inputs[1] = with_value(all[0].inputs[1], 2 * 9 + 4, kNan);
  return all;
}

Operator matmul(bool biased) {
  std::vector<Signature> signatures = uniform_signatures(kFloats, 3);
  for (const DType half : kHalves) {
    signatures.push_back({DType::f32, half, DType::f32});
    signatures.push_back({half, half, DType::f32});
  }
  Operator op{
      .name = biased ? "matmul_bias" : "matmul",
      .summary = biased ? "Matrix products, plus a bias row that is added before rounding"
                        : "Matrix products, over batch axes that broadcast or group",
      .inputs = {{"a"}, {.name = "b", .packable = true}},
      .parameters = {parameter("out_dtype", &MatmulOptions::out_dtype)},
      .make_options = make_options<MatmulOptions>,
      .signatures = signatures,
      .infer = infer,
      .cost = product_cost,
      .reference = reference,
      .error_limit = summation_bound,
      .samples = [biased](const Signature& dtypes) { return samples(dtypes, biased); },
      .benchmarks =
          [biased](const Signature& dtypes) {
            return samples_of(dtypes, biased,
                              {{{1, 4096}, {4096, 8192}}, {{512, 2048}, {2048, 4096}}});
          },
  };
  if (biased) op.inputs.push_back({.name = "bias", .keyed = false});
  return op;
}

}  // namespace

MatmulCall::MatmulCall(const Call& call)
    : a(call.input(0)),
      b(call.input(1)),
      bias(call.inputs.size() > 2 ? call.input(2) : left_out()),
      batch(batch_shape(a.shape(), b.shape())),
      m(a.shape()[-2]),
      n(b.shape()[-1]),
      k(a.shape()[-1]) {}

MatmulCall::BatchAxis MatmulCall::batch_axis(const Tensor& operand, int axis) const {
  const int own = axis - batch.size() + operand.rank() - 2;
  if (own < 0 || operand.shape()[own] <= 1) return {1, 0};
  return {batch[axis] / operand.shape()[own], operand.strides()[own]};
}

std::int64_t MatmulCall::batch_offset(const Tensor& operand, std::int64_t index) const {
  std::int64_t offset = 0;
  for (int axis = batch.size() - 1; axis >= 0; --axis) {
    const auto [repeats, stride] = batch_axis(operand, axis);
    offset += index % batch[axis] / repeats * stride;
    index /= batch[axis];
  }
  return offset;
}

std::vector<Operator> matmul_operators() { return {matmul(false), matmul(true)}; }

}  // namespace stoker::ops
