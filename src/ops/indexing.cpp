// Operators that read or add at the places that a tensor of indices names.
#include "ops/indexing.hpp"

#include <cstdlib>

#include "ops/movement.hpp"
#include "stoker/ops/backward.hpp"

namespace stoker::ops {
namespace {

/// Checks what all four have in common.
int indexed_axis(const Call& call) {
  expect_dtype("idx", call.input(1), kIndices);
  return resolve_axis(required(call.options<IndexOptions>().dim, "dim"), call.input(0).shape());
}

/// The first input's shape, with a slice on the axis for each entry of the vector idx.
Dims selected_shape(const Call& call) {
  const int axis = indexed_axis(call);
  require(call.input(1).rank() == 1, "idx must be a vector, got {}", call.input(1).shape());
  Dims shape = call.input(0).shape();
  shape[axis] = call.input(1).numel();
  return shape;
}

/// idx must be no larger than an input on any axis but `free_axis`.
void expect_cover(const Call& call, std::size_t input, int free_axis) {
  const Dims& idx = call.input(1).shape();
  const Dims& shape = call.input(input).shape();
  const std::string& name = call.op->input(input).name;
  require(idx.size() == shape.size(), "idx {} must have the rank of {} {}", idx, name, shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    require(axis == free_axis || idx[axis] <= shape[axis], "idx {} is larger than {} {} on axis {}",
            idx, name, shape, axis);
  }
}

/// No kernel runs for an empty output, so none would find these indices.
void expect_room(const Call& call, const Tensor& addends) {
  if (addends.numel() > 0 && call.input(0).numel() == 0) {
    fail(ErrorCode::out_of_range, "every index is out of range for base {}", call.input(0).shape());
  }
}

/// `position`, with its coordinate on `dim` looked up in idx. A vector holds one index a slice.
Dims redirected(Dims position, const Array& idx, const void* options) {
  const auto axis = static_cast<int>(*options_of<IndexOptions>(options).dim);
  const Exact index =
      idx.shape.size() == 1 ? idx.values[position[axis]] : element_at(idx, position);
  position[axis] = static_cast<std::int64_t>(index);
  return position;
}

void reference_read(Inputs inputs, const void* options, Outputs outputs) {
  tabulate(outputs[0], [&](const Dims& position) {
    return element_at(inputs[0], redirected(position, inputs[1], options));
  });
}

void add_addends(Inputs inputs, const void* options, const Dims& addends, Array& out) {
  out = inputs[0];
  for (std::int64_t i = 0; i < element_count(addends); ++i) {
    const Dims position = position_of(i, addends);
    const Exact addend = element_at(inputs[2], position);
    Exact& sum = out.values[index_of(redirected(position, inputs[1], options), out.shape)];
    sum = is_integer(out.dtype)
              ? wrap_to(out.dtype, static_cast<WideInteger>(sum) + static_cast<WideInteger>(addend))
              : sum + addend;
  }
}

/// Of the first input, idx and src. The last is absent where there is no such input.
struct Shapes {
  Dims x;
  Dims idx;
  std::optional<Dims> src = {};
};

Sample indexed(const Signature& dtypes, const Shapes& shapes, int dim, DType index = DType::i64) {
  std::vector inputs{random_input(dtypes[0], shapes.x),
                     index_input(index, shapes.idx, shapes.x[dim])};
  if (shapes.src) inputs.push_back(random_input(dtypes[0], *shapes.src));
  return sample(inputs, IndexOptions{dim});
}

/// Marks the inputs whose first axis is the output's.
Sample in_batch(Sample call) {
  for (SampleInput& input : call.inputs) input.batched = input.shape.size() > 1;
  return call;
}

/// Infinities of one sign and of both, NaN, and tiny values, each at a place of their own.
Sample special_addends(const Signature& dtypes) {
  const DType t = dtypes[0];
  const Exact tiny = is_float(t) ? ulp(t, 0) : 1;
  return sample({fixed_input(t, {8}, {1, 1, 1, 1, 0, kInfinity, kNan, 1}),
                 fixed_input(DType::i32, {11}, {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5}),
                 fixed_input(t, {11},
                             {kInfinity, 2, -kInfinity, kInfinity, 3, kNan, -kInfinity, -kInfinity,
                              tiny, tiny, -5})},
                IndexOptions{0});
}

Operator indexing(Operator op) {
  op.inputs.insert(op.inputs.begin() + 1, {.name = "idx", .keyed = false});
  op.parameters = {parameter("dim", &IndexOptions::dim)};
  op.make_options = make_options<IndexOptions>;
  return op;
}

Operator index_select() {
  return indexing({
      .name = "index_select",
      .summary = "The slices of x on `dim` that the vector `idx` names",
      .inputs = {{"x"}},
      .signatures = uniform_signatures(kAllDTypes, 2),
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            outputs[0] = {call.input(0).dtype(), selected_shape(call)};
          },
      .cost = cost_of_output,
      .reference = reference_read,
      .samples =
          [](const Signature& t) {
            return by_size(
                t, {in_batch(indexed(t, {{2, 5, 32}, {7}}, 1)), indexed(t, {{3, 50}, {67}}, -1),
                    indexed(t, {{4, 37}, {3}}, 0, DType::u32), indexed(t, {{3, 2}, {0}}, 0)});
          },
      .benchmarks = [](const Signature& t) -> Samples {
        return {indexed(t, {{4096, 4096}, {4096}}, 0), indexed(t, {{4096, 4096}, {4096}}, 1)};
      },
  });
}

Operator gather() {
  return indexing({
      .name = "gather",
      .summary = "For each position of `idx`, the element of x there, with the index on `dim`",
      .inputs = {{"x"}},
      .signatures = uniform_signatures(kAllDTypes, 2),
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            expect_cover(call, 0, indexed_axis(call));
            outputs[0] = {call.input(0).dtype(), call.input(1).shape()};
          },
      .reference = reference_read,
      .samples =
          [](const Signature& t) {
            return by_size(t, {in_batch(indexed(t, {{3, 20}, {3, 45}}, -1)),
                               indexed(t, {{4, 5, 9}, {3, 7, 6}}, 1, DType::i32),
                               indexed(t, {{6, 9}, {6, 1}}, 1), indexed(t, {{0, 2}, {0, 2}}, 0)});
          },
      .benchmarks = [](const Signature& t) -> Samples {
        return {indexed(t, {{4096, 4096}, {4096, 4096}}, 1)};
      },
  });
}

Operator index_add() {
  return indexing({
      .name = "index_add",
      .summary = "`base`, with slice j of `src` added to its slice idx[j] on `dim`",
      .inputs = {{"base"}, {"src"}},
      .signatures = uniform_signatures(kNumbers, 3),
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            expect_shape("src", call.input(2), selected_shape(call));
            expect_room(call, call.input(2));
            outputs[0] = {call.input(0).dtype(), call.input(0).shape()};
          },
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            add_addends(inputs, options, inputs[2].shape, outputs[0]);
          },
      .error_limit = summation_bound,
      .samples =
          [](const Signature& t) {
            return by_size(t, {in_batch(indexed(t, {{2, 5, 32}, {7}, Dims{2, 7, 32}}, 1)),
                               indexed(t, {{9, 17}, {300}, Dims{300, 17}}, 0, DType::i32),
                               indexed(t, {{3, 20}, {45}, Dims{3, 45}}, -1, DType::u32),
                               indexed(t, {{3, 16}, {0}, Dims{0, 16}}, 0)});
          },
      .benchmarks = [](const Signature& t) -> Samples {
        const Dims square{4096, 4096};
        return {indexed(t, {square, {4096}, square}, 0), indexed(t, {square, {4096}, square}, 1)};
      },
  });
}

Operator scatter_add() {
  return indexing({
      .name = "scatter_add",
      .summary = "`base`, with each element of `src` added where `gather` would read it",
      .inputs = {{"base"}, {"src"}},
      .signatures = uniform_signatures(kNumbers, 3),
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            expect_cover(call, 0, indexed_axis(call));
            expect_cover(call, 2, -1);
            expect_room(call, call.input(1));
            outputs[0] = {call.input(0).dtype(), call.input(0).shape()};
          },
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            add_addends(inputs, options, inputs[1].shape, outputs[0]);
          },
      .error_limit = summation_bound,
      .samples =
          [](const Signature& t) {
            Samples samples =
                by_size(t, {in_batch(indexed(t, {{3, 20}, {3, 45}, Dims{3, 45}}, -1)),
                            indexed(t, {{3, 5, 70}, {2, 7, 67}, Dims{2, 8, 69}}, 1, DType::i32),
                            indexed(t, {{40}, {4200}, Dims{4200}}, 0),
                            indexed(t, {{3, 2}, {0, 2}, Dims{1, 2}}, 0)});
            if (is_float(t[0])) samples.push_back(special_addends(t));
            return samples;
          },
      .benchmarks = [](const Signature& t) -> Samples {
        const Dims square{4096, 4096};
        return {indexed(t, {square, square, square}, 1)};
      },
  });
}

/// About half of its elements are zero.
SampleInput sparse_input(DType dtype, const Dims& shape) {
  return {dtype, shape, [](Random& random, std::int64_t) {
            return static_cast<Exact>(random.below(2) * random.below(100));
          }};
}

Operator nonzero() {
  return {
      .name = "nonzero",
      .summary = "The row-major positions where x is not 0, followed by zeros, and their count",
      .inputs = {{"x"}},
      .outputs = {"idx", "count"},
      .signatures = uniform_signatures(kAllDTypes, 1, DType::i64),
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            outputs[0] = {DType::i64, {call.input(0).numel()}};
            outputs[1] = {DType::i64, {1}};
          },
      .reference =
          [](Inputs inputs, const void*, Outputs outputs) {
            std::size_t count = 0;
            for (std::size_t i = 0; i < inputs[0].values.size(); ++i) {
              if (inputs[0].values[i] != 0) outputs[0].values[count++] = static_cast<Exact>(i);
            }
            outputs[1].values[0] = static_cast<Exact>(count);
          },
      .samples =
          [](const Signature& t) {
            return by_size(t, {{{fixed_input(t[0], {3, 15}, special_values(t[0]))}},
                               {{sparse_input(t[0], {3, 2900})}},
                               {{fixed_input(t[0], {}, {0})}},
                               {{sparse_input(t[0], {2, 0})}}});
          },
      .benchmarks = [](const Signature& t) -> Samples {
        return {{{sparse_input(t[0], {4096, 4096})}}};
      },
  };
}

bool is_index_add(const Call& call) { return call.op->name != "scatter_add"; }

/// Null unless the call stands for an embedding_backward.
const EmbeddingBackwardOptions* table_options(const Call& call) {
  if (call.op->make_options != make_options<EmbeddingBackwardOptions>) return nullptr;
  return &call.options<EmbeddingBackwardOptions>();
}

Dims index_strides(const Call& call, int axis) {
  if (!is_index_add(call)) return call.input(1).strides();
  Dims strides;
  for (int i = 0; i < call.output().rank(); ++i) {
    strides.push_back(i == axis ? call.input(1).strides()[0] : 0);
  }
  return strides;
}

Dims with_one_step(Dims shape, int axis) {
  shape[axis] = 1;
  return shape;
}

}  // namespace

ScatterLines::ScatterLines(const Call& call)
    : axis(table_options(call)
               ? 0
               : resolve_axis(*call.options<IndexOptions>().dim, call.output().shape())),
      shape(call.input(is_index_add(call) ? 2 : 1).shape()),
      strides{call.output().strides(), call.input(0).strides(), index_strides(call, axis),
              call.input(2).strides()},
      lines(with_one_step(shape, axis), strides),
      slots(call.output().shape()[axis]),
      addends(shape[axis]),
      abreast(lines.count() > 1 && std::abs(lines.strides(src)[-1]) < std::abs(step(src))),
      leaves_gaps(addends == 0 || lines.count() * slots < call.output().numel()),
      skipped(table_options(call) ? table_options(call)->padding_idx : std::nullopt) {}

std::uint64_t nonzero_bits(DType dtype) {
  const std::uint64_t all = ~std::uint64_t{0} >> (64 - 8 * size_of(dtype));
  return is_integer(dtype) || dtype == DType::boolean ? all : all >> 1U;
}

std::vector<Operator> indexing_operators() {
  return {index_select(), gather(), index_add(), scatter_add(), nonzero()};
}

}  // namespace stoker::ops
