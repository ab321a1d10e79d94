// The reductions, and cumsum.
#include "ops/reduce.hpp"

#include <cmath>

#include "ops/kit.hpp"
#include "ops/ranking_samples.hpp"

namespace stoker::ops {
namespace {

int required_axis(const std::optional<std::int64_t>& dim, const Dims& shape) {
  require(dim.has_value(), "the option `dim` is required");
  return resolve_axis(*dim, shape);
}

DType sum_dtype(DType dtype) { return is_integer(dtype) ? DType::i64 : dtype; }

DType result_dtype(Fold fold, DType dtype) {
  return gives_index(fold) ? DType::i64 : adds(fold) ? sum_dtype(dtype) : dtype;
}

Dims reduced_shape(const Dims& shape, AxisSet axes, bool keepdim) {
  Dims result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (keepdim || !axes.has(axis)) result.push_back(axes.has(axis) ? 1 : shape[axis]);
  }
  return result;
}

void infer_reduction(const Reduction& reduction, const Call& call, TensorSpec& output) {
  const Tensor& x = call.input(0);
  const AxisSet axes = reduction.axes(x.shape(), call.option_struct);
  for (int axis = 0; axis < x.rank() && !adds(reduction.fold); ++axis) {
    require(!axes.has(axis) || x.shape()[axis] > 0, "axis {} of {} is empty", axis, x.shape());
  }
  output.dtype = result_dtype(reduction.fold, x.dtype());
  if (reduction.axes == broadcast_axes) {
    output.shape = *call.options<ToShapeOptions>().shape;
  } else {
    const bool keepdim = reduction.axes == single_axis ? call.options<ArgReduceOptions>().keepdim
                                                       : call.options<ReduceOptions>().keepdim;
    output.shape = reduced_shape(x.shape(), axes, keepdim);
  }
}

Exact add(DType dtype, Exact a, Exact b) {
  if (!is_integer(dtype)) return a + b;
  return wrap_to(DType::i64, static_cast<WideInteger>(a) + static_cast<WideInteger>(b));
}

Exact fold_values(Fold fold, DType dtype, const std::vector<Exact>& values) {
  if (adds(fold)) {
    Exact total = 0;
    for (const Exact value : values) total = add(dtype, total, value);
    return fold == Fold::mean ? total / static_cast<Exact>(values.size()) : total;
  }
  std::size_t best = 0;
  for (std::size_t i = 0; i < values.size() && !std::isnan(values[best]); ++i) {
    const bool better = seeks_least(fold) ? values[i] < values[best] : values[i] > values[best];
    if (better || std::isnan(values[i])) best = i;
  }
  return gives_index(fold) ? static_cast<Exact>(best) : values[best];
}

void reference_reduction(const Reduction& reduction, const Array& x, const void* options,
                         Array& y) {
  const Dims kept = reduced_shape(x.shape, reduction.axes(x.shape, options), true);
  std::vector<std::vector<Exact>> slices(y.values.size());
  for (std::int64_t i = 0; i < std::ssize(x.values); ++i) {
    const Dims position = position_of(i, x.shape);
    std::int64_t slice = 0;
    for (int axis = 0; axis < kept.size(); ++axis) {
      slice = slice * kept[axis] + position[axis] % kept[axis];
    }
    slices[slice].push_back(x.values[i]);
  }
  for (std::size_t i = 0; i < slices.size(); ++i) {
    y.values[i] = fold_values(reduction.fold, x.dtype, slices[i]);
  }
}

/// Reduces `dims` of x, in the operator's own terms. One that takes a single axis gets the last.
Sample reducing(const Reduction& reduction, SampleInput x, const Dims& dims, bool keepdim = false) {
  if (reduction.axes == single_axis) return sample({x}, ArgReduceOptions{dims[-1], keepdim});
  if (reduction.axes == listed_axes) return sample({x}, ReduceOptions{dims, keepdim});
  const ReduceOptions listed{dims};
  Dims shape = reduced_shape(x.shape, listed_axes(x.shape, &listed), true);
  if (!keepdim && shape[0] == 1) shape = without_axis(shape, 0);
  x.batched = false;  // The shape would not suit a smaller batch.
  return sample({x}, ToShapeOptions{shape});
}

/// Far from cancelling, as a lone sum must be if its relative error is to mean anything.
SampleInput offset_input(DType dtype, const Dims& shape) {
  if (is_integer(dtype)) return random_input(dtype, shape);
  return {dtype, shape, [](Random& random, std::int64_t) { return random.normal() + 0.25L; }};
}

/// Lines long enough for every backend to cut up are slow to check, so few dtypes get them.
bool gets_long_lines(DType dtype) {
  return dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::i32;
}

SampleInput non_finite_input(DType dtype, const Dims& shape) {
  const SampleInput infinite =
      with_value(with_value(random_input(dtype, shape), 1, kInfinity), 2 * shape[1], -kInfinity);
  return with_value(with_value(infinite, 2 * shape[1] + 1, kInfinity), 4 * shape[1] - 3, kNan);
}

Samples reduction_samples(const Reduction& reduction, DType t) {
  const auto over = [&](const SampleInput& x, const Dims& dims, bool keepdim = false) {
    return reducing(reduction, x, dims, keepdim);
  };
  Samples samples{over(batched(random_input(t, {5, 1096})), {-1}),
                  over(random_input(t, {37, 72}), {0}),
                  over(random_input(t, {3, 5, 17, 7}), {0, 2}, true)};
  // The same kernels serve these, so that a few dtypes are enough for all the rest.
  if (reduction.axes == broadcast_axes && !gets_long_lines(t)) return samples;

  if (!adds(reduction.fold)) {
    samples.push_back(over(special_input(t, 4), {1}));
    samples.push_back(over(special_input(t, 8), {0}));
  } else if (is_float(t)) {
    samples.push_back(over(non_finite_input(t, {5, 24}), {1}));
    samples.push_back(over(non_finite_input(t, {5, 24}), {0}));
  }
  if (gives_index(reduction.fold)) samples.push_back(over(tied_input(t, {4, 304}), {1}));
  if (!gets_long_lines(t)) return samples;

  samples.push_back(over(random_input(t, {3, 6, 16}), {2, 0}));
  samples.push_back(over(random_input(t, {1}), {0}));
  samples.push_back(over(random_input(t, {0, 4}), {1}));
  if (adds(reduction.fold)) samples.push_back(over(random_input(t, {3, 0}), {1}));
  if (reduction.axes == broadcast_axes) return samples;
  samples.push_back(over(offset_input(t, {66008}), {0}));
  samples.push_back(over(random_input(t, {4200, 8}), {0}));
  return samples;
}

Operator reduction_operator(const Reduction& reduction) {
  Operator op{.name = reduction.name, .summary = reduction.summary, .inputs = {{"x"}}};
  if (reduction.axes == listed_axes) {
    op.parameters = {parameter("dims", &ReduceOptions::dims),
                     parameter("keepdim", &ReduceOptions::keepdim)};
    op.make_options = make_options<ReduceOptions>;
  } else if (reduction.axes == single_axis) {
    op.outputs = {"indices"};
    op.parameters = {parameter("dim", &ArgReduceOptions::dim),
                     parameter("keepdim", &ArgReduceOptions::keepdim)};
    op.make_options = make_options<ArgReduceOptions>;
  } else {
    op.parameters = {parameter("shape", &ToShapeOptions::shape)};
    op.make_options = make_options<ToShapeOptions>;
  }
  for (const DType dtype : reduction.fold == Fold::mean ? kFloats : kNumbers) {
    op.signatures.push_back({dtype, result_dtype(reduction.fold, dtype)});
  }
  op.infer = [&reduction](const Call& call, std::span<TensorSpec> outputs) {
    infer_reduction(reduction, call, outputs[0]);
  };
  op.cost = [](const Call& call) {
    return Cost{static_cast<double>(call.input(0).numel()), bytes_moved(call)};
  };
  op.reference = [&reduction](Inputs inputs, const void* options, Outputs outputs) {
    reference_reduction(reduction, inputs[0], options, outputs[0]);
  };
  if (adds(reduction.fold)) op.error_limit = summation_bound;
  op.samples = [&reduction](const Signature& t) { return reduction_samples(reduction, t[0]); };
  op.benchmarks = [&reduction](const Signature& t) -> Samples {
    const SampleInput square = random_input(t[0], {4096, 4096});
    const std::int64_t width = gives_index(reduction.fold) ? 128256 : 4096 * 4096;
    return {reducing(reduction, square, {1}), reducing(reduction, square, {0}),
            reducing(reduction, random_input(t[0], {1, width}), {1})};
  };
  return op;
}

void reference_cumsum(Inputs inputs, const void* options, Outputs outputs) {
  const Array& x = inputs[0];
  const int axis = required_axis(options_of<CumsumOptions>(options).dim, x.shape);
  for (const std::vector<std::int64_t>& line : lines_along(axis, x.shape)) {
    Exact total = 0;
    for (const std::int64_t i : line)
      outputs[0].values[i] = total = add(x.dtype, total, x.values[i]);
  }
}

Sample running(const SampleInput& x, std::int64_t dim) { return sample({x}, CumsumOptions{dim}); }

Samples cumsum_samples(const Signature& dtypes) {
  const DType t = dtypes[0];
  Samples samples{running(batched(random_input(t, {3, 4104})), -1),
                  running(random_input(t, {277, 24}), 0),
                  running(batched(random_input(t, {3, 17, 7})), 1)};
  if (is_float(t)) {
    samples.push_back(running(non_finite_input(t, {5, 24}), 1));
    samples.push_back(running(non_finite_input(t, {5, 24}), 0));
  }
  if (!gets_long_lines(t)) return samples;
  samples.push_back(running(random_input(t, {5, 1}), 1));
  samples.push_back(running(random_input(t, {3, 0}), 1));
  samples.push_back(running(offset_input(t, {66008}), 0));
  samples.push_back(running(random_input(t, {4200, 8}), 0));
  return samples;
}

Operator cumsum_operator() {
  Operator op{
      .name = "cumsum",
      .summary = "The sum of each element and those before it along one axis; i64 for integers",
      .inputs = {{"x"}},
      .parameters = {parameter("dim", &CumsumOptions::dim)},
      .make_options = make_options<CumsumOptions>,
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            const Tensor& x = call.input(0);
            required_axis(call.options<CumsumOptions>().dim, x.shape());
            outputs[0] = {sum_dtype(x.dtype()), x.shape()};
          },
      .reference = reference_cumsum,
      .error_limit = summation_bound,
      .samples = cumsum_samples,
      .benchmarks = [](const Signature& t) -> Samples {
        const SampleInput square = random_input(t[0], {4096, 4096});
        return {running(square, 1), running(square, 0)};
      }};
  for (const DType dtype : kNumbers) op.signatures.push_back({dtype, sum_dtype(dtype)});
  return op;
}

}  // namespace

AxisSet listed_axes(const Dims& shape, const void* reduce_options) {
  const Dims& dims = options_of<ReduceOptions>(reduce_options).dims;
  require(!dims.empty(), "the option `dims` is required, and must name at least one axis");
  AxisSet axes;
  for (const std::int64_t dim : dims) {
    const int axis = resolve_axis(dim, shape);
    require(!axes.has(axis), "dims {} names axis {} twice", dims, axis);
    axes.bits |= AxisSet::only(axis).bits;
  }
  return axes;
}

AxisSet single_axis(const Dims& shape, const void* arg_reduce_options) {
  return AxisSet::only(required_axis(options_of<ArgReduceOptions>(arg_reduce_options).dim, shape));
}

AxisSet broadcast_axes(const Dims& shape, const void* to_shape_options) {
  const std::optional<Dims>& target = options_of<ToShapeOptions>(to_shape_options).shape;
  require(target.has_value(), "the option `shape` is required");
  const int missing = shape.size() - target->size();
  bool broadcasts = missing >= 0;
  AxisSet axes;
  for (int axis = 0; axis < shape.size() && broadcasts; ++axis) {
    const std::int64_t extent = axis < missing ? 1 : (*target)[axis - missing];
    if (extent == 1) axes.bits |= AxisSet::only(axis).bits;
    broadcasts = extent == 1 || extent == shape[axis];
  }
  require(broadcasts, "the shape {} does not broadcast to x's, {}", *target, shape);
  return axes;
}

std::vector<Operator> reduce_operators() {
  std::vector<Operator> operators;
  operators.reserve(kReductions.size() + 1);
  for (const Reduction& reduction : kReductions) operators.push_back(reduction_operator(reduction));
  operators.push_back(cumsum_operator());
  return operators;
}

}  // namespace stoker::ops
