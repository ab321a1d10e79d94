#include "ops/matmul.hpp"

#include <algorithm>

#include "core/left_out.hpp"
#include "ops/elementwise.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

enum class Form : std::uint8_t { plain, bias, rows };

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
  const bool integers = is_integer(product.a.dtype());
  const DType dtype = product.options.out_dtype.value_or(integers ? DType::i32 : product.a.dtype());
  const auto packing = experimental::packing_of(product.b).value_or(experimental::Packing{});
  require(!packing.format, "b is quantised; use matmul_quant");
  require(!packing.transposed, "b was packed as its transpose; pack it as [K, N]");
  require(!product.options.saturate || (integers && dtype == product.a.dtype()),
          "saturate is for i8 or u8 with out_dtype the same, got {} and the result {}",
          product.a.dtype(), dtype);
  if (const Formula& epilogue = product.options.epilogue; epilogue.defined()) {
    require(!integers, "an epilogue is for floats, got {}", product.a.dtype());
    require(epilogue.graph().inputs <= 1, "the epilogue has only x0, but uses x{}",
            epilogue.graph().inputs - 1);
  }
  expect_shape("bias", product.bias, {product.n});
  expect_dtype("bias", product.bias, std::array{dtype});
  expect_shape("rows", product.rows, {1});
  expect_dtype("rows", product.rows, kIndices);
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

Exact finish(Exact sum, DType dtype, const MatmulOptions& options) {
  if (options.epilogue.defined()) return exact_result(options.epilogue, {&sum, 1});
  if (is_float(dtype)) return sum;
  const Exact word = wrap_to(DType::i32, static_cast<WideInteger>(sum));
  return options.saturate ? round_to(dtype, word) : wrap_to(dtype, static_cast<WideInteger>(word));
}

void reference(Form form, Inputs inputs, const MatmulOptions& options, Array& y) {
  const Array& a = inputs[0];
  const Array& b = inputs[1];
  const std::int64_t depth = a.shape[-1];
  const std::int64_t width = b.shape[-1];
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    const Dims position = position_of(i, y.shape);
    y.values[i] = 0;
    if (form == Form::rows && static_cast<Exact>(position[-2]) >= inputs[2].values[0]) continue;
    const std::int64_t row = matrix_start(a, position, y.shape) + position[-2] * depth;
    const std::int64_t column = matrix_start(b, position, y.shape) + position[-1];
    Exact sum = form == Form::bias ? inputs[2].values[position[-1]] : 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      sum += a.values[row + k] * b.values[column + k * width];
    }
    y.values[i] = finish(sum, y.dtype, options);
  }
}

using Shapes = std::initializer_list<std::pair<Dims, Dims>>;

Samples samples_of(Form form, const Signature& dtypes, Shapes shapes) {
  Samples samples;
  for (const auto& [a, b] : shapes) {
    Sample& added = samples.emplace_back(
        sample({random_input(dtypes[0], a), random_input(dtypes[1], b)}, MatmulOptions{dtypes[2]}));
    added.inputs[0].batched = b.size() == 2 && (form != Form::rows || a.size() > 2);
    if (form == Form::bias) added.inputs.push_back(random_input(dtypes[2], {b[-1]}, 4));
    if (form == Form::rows) {
      const std::int64_t half = a[-2] / 2;
      added.inputs.push_back(fixed_input(DType::i32, {1}, {static_cast<Exact>(half)}));
    }
  }
  return samples;
}

/// It is not 0 at 0, as the rows that matmul_rows leaves out must be.
void add_epilogue(Sample& sample, const Signature& dtypes) {
  const Formula epilogue = Formula::parse("sub(relu(x0), 0.5)");
  sample.options = std::make_shared<MatmulOptions>(MatmulOptions{dtypes[2], false, epilogue});
}

Samples plain_samples(const Signature& dtypes) {
  Samples all = samples_of(Form::plain, dtypes,
                           {{{5, 24}, {24, 9}},
                            {{1, 1088}, {1088, 83}},
                            {{3, 264}, {264, 200}},
                            {{8, 4160}, {4160, 24}},
                            {{72, 320}, {320, 136}},
                            {{137, 67}, {67, 75}},
                            {{2, 3, 5, 16}, {16, 40}},
                            {{3, 16, 24}, {3, 24, 8}},
                            {{2, 6, 5, 9}, {3, 9, 4}},
                            {{2, 4, 8, 16}, {2, 16, 8}},
                            {{1, 4, 7}, {2, 3, 7, 3}},
                            {{3, 2, 0}, {3, 0, 3}},
                            {{2, 0}, {0, 3}},
                            {{0, 4}, {4, 3}}});
  if (is_float(dtypes[0])) {
    // A zero must not hide the NaN that it meets.
    all[0].inputs[0] = with_value(all[0].inputs[0], 2, 0);
    all[0].inputs[1] = with_value(all[0].inputs[1], 2 * 9 + 4, kNan);
  } else if (dtypes[2] != DType::i32) {
    // Small factors, so that some of the sums are in range.
    const Exact least = dtypes[0] == DType::i8 ? -4 : 0;
    all.push_back(sample({fixed_input(dtypes[0], {16, 32}, {0, 0, 9, least, 1, 0, least}),
                          index_input(dtypes[1], {32, 16}, 11)},
                         MatmulOptions{.out_dtype = dtypes[2], .saturate = true}));
  }
  return all;
}

Samples bias_samples(const Signature& dtypes) {
  Samples all = samples_of(Form::bias, dtypes,
                           {{{5, 24}, {24, 9}},
                            {{2, 32}, {32, 80}},
                            {{1, 1088}, {1088, 83}},
                            {{3, 264}, {264, 200}},
                            {{72, 320}, {320, 136}},
                            {{2, 6, 5, 9}, {3, 9, 4}},
                            {{2, 0}, {0, 3}},
                            {{0, 4}, {4, 3}}});
  add_epilogue(all[1], dtypes);
  return all;
}

Samples rows_samples(const Signature& dtypes) {
  Samples all = samples_of(Form::rows, dtypes,
                           {{{5, 24}, {24, 9}},
                            {{3, 7, 16}, {16, 40}},
                            {{1, 40}, {40, 8}},
                            {{280, 16}, {16, 72}},
                            {{2, 4, 8, 16}, {2, 16, 8}},
                            {{2, 0}, {0, 3}}});
  // Neither a NaN in a row that is left out, nor one in b, may reach that row.
  all[0].inputs[0] = with_value(all[0].inputs[0], 4 * 24 + 1, kNan);
  all[0].inputs[1] = with_value(all[0].inputs[1], 4, kNan);
  add_epilogue(all[1], dtypes);
  all[4].inputs[2] = fixed_input(DType::i64, {1}, {8});
  return all;
}

Operator matmul(Form form, std::string name, std::string summary,
                Samples (*samples)(const Signature&)) {
  Operator op{
      .name = std::move(name),
      .summary = std::move(summary),
      .inputs = {{"a"}, {.name = "b", .packable = true}},
      .parameters = {parameter("out_dtype", &MatmulOptions::out_dtype),
                     parameter("epilogue", &MatmulOptions::epilogue)},
      .make_options = make_options<MatmulOptions>,
      .signatures = uniform_signatures(kFloats, 3),
      .infer = infer,
      .cost = product_cost,
      .reference =
          [form](Inputs inputs, const void* options, Outputs outputs) {
            reference(form, inputs, options_of<MatmulOptions>(options), outputs[0]);
          },
      .error_limit = summation_bound,
      .samples = samples,
      .benchmarks =
          [form](const Signature& dtypes) {
            return samples_of(form, dtypes,
                              {{{1, 4096}, {4096, 8192}}, {{512, 2048}, {2048, 4096}}});
          },
  };
  for (const DType half : kHalves) {
    op.signatures.push_back({DType::f32, half, DType::f32});
    op.signatures.push_back({half, half, DType::f32});
  }
  if (form != Form::plain) {
    op.inputs.push_back({.name = form == Form::bias ? "bias" : "rows", .keyed = false});
    return op;
  }
  op.parameters.push_back(parameter("saturate", &MatmulOptions::saturate));
  for (const DType byte : {DType::i8, DType::u8}) {
    op.signatures.push_back({byte, byte, DType::i32});
    op.signatures.push_back({byte, byte, byte});
  }
  return op;
}

const Tensor& third_input(const Call& call, std::string_view name) {
  return call.inputs.size() > 2 && call.op->inputs[2].name == name ? call.input(2) : left_out();
}

/// The stride of `operand` along the result's batch axis `axis`, which counts from the end.
std::int64_t batch_stride(const Tensor& operand, int axis) {
  return operand.rank() >= -axis && operand.shape()[axis] > 1 ? operand.strides()[axis] : 0;
}

}  // namespace

MatmulCall::MatmulCall(const Call& call)
    : a(call.input(0)),
      b(call.input(1)),
      bias(third_input(call, "bias")),
      rows(third_input(call, "rows")),
      options(call.options<MatmulOptions>()),
      batch(batch_shape(a.shape(), b.shape())),
      m(a.shape()[-2]),
      n(b.shape()[-1]),
      k(a.shape()[-1]) {}

ProductBatch::ProductBatch(const MatmulCall& matmul, const Tensor& out)
    : m(matmul.m), a_row_stride(matmul.a.strides()[-2]), out_row_stride(out.strides()[-2]) {
  const Tensor& b = matmul.b;
  for (int axis = -3; axis >= -out.rank() && out.numel() > 0; --axis) {
    const std::int64_t slices = b.rank() >= -axis ? b.shape()[axis] : 1;
    const std::int64_t group = out.shape()[axis] / slices;
    const std::int64_t a_stride = batch_stride(matmul.a, axis);
    const std::int64_t out_stride = batch_stride(out, axis);
    // A count of rows holds for each matrix, so those must stay apart.
    if (matmul.rows.defined() || !stack({group, a_stride, 0, out_stride})) {
      append({group, a_stride, 0, out_stride});
    }
    append({slices, group * a_stride, batch_stride(b, axis), group * out_stride});
  }
}

bool ProductBatch::stack(const Axis& axis) {
  if (axis.extent == 1) return true;
  if (m == 1) {
    a_row_stride = axis.a_stride;
    out_row_stride = axis.out_stride;
  }
  if (axis.a_stride != m * a_row_stride || axis.out_stride != m * out_row_stride) return false;
  m *= axis.extent;
  return true;
}

void ProductBatch::append(const Axis& axis) {
  if (axis.extent == 1) return;
  count *= axis.extent;
  if (rank > 0) {
    Axis& inner = axes.at(rank - 1);
    if (axis.a_stride == inner.extent * inner.a_stride &&
        axis.b_stride == inner.extent * inner.b_stride &&
        axis.out_stride == inner.extent * inner.out_stride) {
      inner.extent *= axis.extent;
      return;
    }
  }
  axes.at(rank++) = axis;
}

ProductBatch::Offsets ProductBatch::offsets_of(std::int64_t product) const {
  Offsets offsets;
  for (const Axis& axis : std::span(axes).first(rank)) {
    const std::int64_t position = product % axis.extent;
    offsets.a += position * axis.a_stride;
    offsets.b += position * axis.b_stride;
    offsets.out += position * axis.out_stride;
    product /= axis.extent;
  }
  return offsets;
}

std::vector<Operator> matmul_operators() {
  return {matmul(Form::plain, "matmul", "Matrix products, over batch axes that broadcast or group",
                 plain_samples),
          matmul(Form::bias, "matmul_bias",
                 "Matrix products, plus a bias row that is added before rounding", bias_samples),
          matmul(Form::rows, "matmul_rows",
                 "Matrix products of each matrix's first `rows` rows, with zeros in the others",
                 rows_samples)};
}

}  // namespace stoker::ops
