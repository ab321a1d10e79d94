// Operators that copy, rearrange and pad.
#include "ops/movement.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/names.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker {

constexpr auto kPadModes =
    std::to_array<std::string_view>({"constant", "replicate", "reflect", "circular"});

static void assign(PadMode& field, const experimental::Value& value) {
  std::string name;
  experimental::assign(name, value);
  const auto* found = std::ranges::find(kPadModes, name);
  require(found != kPadModes.end(), "unknown mode '{}'; expected one of {}", name, join(kPadModes));
  field = static_cast<PadMode>(found - kPadModes.begin());
}

static experimental::Value value_of(PadMode field) {
  return std::string(kPadModes.at(static_cast<std::size_t>(field)));
}

static void assign(std::vector<PadWidths>& field, const experimental::Value& value) {
  experimental::Integers widths;
  experimental::assign(widths, value);
  require(widths.size() % 2 == 0, "expected (before, after) pairs, got {} numbers", widths.size());
  field.resize(widths.size() / 2);
  for (std::size_t i = 0; i < field.size(); ++i) field[i] = {widths[2 * i], widths[2 * i + 1]};
}

static experimental::Value value_of(const std::vector<PadWidths>& field) {
  experimental::Integers widths;
  for (const auto& [before, after] : field) widths.insert(widths.end(), {before, after});
  return widths;
}

}  // namespace stoker

namespace stoker::ops {
namespace {

constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();

template <class Options>
using Cases = std::initializer_list<std::pair<Dims, Options>>;

/// For each case, a call on random elements of that shape.
template <class Options>
std::function<Samples(const Signature&)> calls(Cases<Options> cases) {
  Samples untyped;
  for (const auto& [shape, options] : cases) untyped.push_back(sample({{.shape = shape}}, options));
  return [untyped](const Signature& dtypes) {
    Samples typed = untyped;
    for (Sample& call : typed) call.inputs = {random_input(dtypes[0], call.inputs[0].shape)};
    return typed;
  };
}

/// Completes the record of an operator that takes one tensor of any dtype. The output has the
/// shape that `shape_of` gives, and at each position the element that `value_at` gives.
template <class Options>
Operator rearranging(Operator op, Dims (*shape_of)(const Dims& x, const Options&),
                     Exact (*value_at)(const Array& x, const Options&, Dims position),
                     Cases<Options> samples, Cases<Options> benchmarks) {
  op.inputs = {{"x"}};
  op.make_options = make_options<Options>;
  op.signatures = uniform_signatures(kAllDTypes, 2);
  op.infer = [shape_of](const Call& call, std::span<TensorSpec> outputs) {
    outputs[0] = {call.input(0).dtype(), shape_of(call.input(0).shape(), call.options<Options>())};
  };
  if (!op.cost) op.cost = cost_of_output;
  op.reference = [value_at](Inputs inputs, const void* options, Outputs outputs) {
    tabulate(outputs[0], [&](const Dims& position) {
      return value_at(inputs[0], options_of<Options>(options), position);
    });
  };
  op.samples = [all = calls(samples)](const Signature& t) { return by_size(t, all(t)); };
  op.benchmarks = calls(benchmarks);
  return op;
}

Operator copy() {
  return {
      .name = "copy",
      .summary = "The same elements, bit for bit",
      .inputs = {{"x"}},
      .signatures = uniform_signatures(kAllDTypes, 2),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [](const Call& call, std::span<TensorSpec> outputs) {
            outputs[0] = {call.input(0).dtype(), call.input(0).shape()};
          },
      .reference = [](Inputs inputs, const void*, Outputs outputs) { outputs[0] = inputs[0]; },
      .samples =
          [](const Signature& dtypes) {
            const DType t = dtypes[0];
            return by_size(dtypes, {{{fixed_input(t, {4, 32}, special_values(t))}},
                                    {{batched(random_input(t, {3, 5, 67}))}},
                                    {{random_input(t, {2, 1, 2, 2, 1, 3, 2, 2})}},
                                    {{random_input(t, {})}},
                                    {{random_input(t, {0, 3})}}});
          },
      .benchmarks = [](const Signature& dtypes) -> Samples {
        return {{{random_input(dtypes[0], {4096, 4096})}}};
      },
  };
}

Dims view_shape(const Dims& x, const ContiguousOptions& options) {
  const Dims& shape = required(options.shape, "shape");
  const Dims& strides = required(options.strides, "strides");
  const std::int64_t offset = required(options.offset, "offset");
  const auto [first, end] = reach(DType::u8, shape, strides);
  require(first == end || (offset >= -first && offset <= element_count(x) - end),
          "the view {} with strides {} at offset {} reaches outside the {} elements of x", shape,
          strides, offset, element_count(x));
  return shape;
}

Operator contiguous() {
  using Options = ContiguousOptions;
  return rearranging<Options>(
      {.name = "contiguous",
       .summary = "A dense copy of the view with `shape`, `strides` and `offset` into x's elements",
       .parameters = {parameter("shape", &Options::shape), parameter("strides", &Options::strides),
                      parameter("offset", &Options::offset)}},
      view_shape,
      [](const Array& x, const Options& options, Dims position) {
        std::int64_t index = *options.offset;
        for (int axis = 0; axis < position.size(); ++axis) {
          index += position[axis] * (*options.strides)[axis];
        }
        return x.values.at(index);
      },
      {{{8, 25}, {Dims{3, 2, 40}, Dims{50, 0, -1}, 45}},
       {{90}, {Dims{3, 37}, Dims{-2, 0}, 4}},
       {{5}, {Dims{}, Dims{}, 4}},
       {{0}, {Dims{2, 0}, Dims{9, 9}, 7}}},
      {{{4096, 4096}, {Dims{32, 4096, 128}, Dims{128, 4096, 1}, 0}}});
}

Operator fill() {
  return rearranging<FillOptions>(
      {.name = "fill",
       .summary = "Sets every element of x to `value`, in place",
       .outputs = {"x"},
       .parameters = {parameter("value", &FillOptions::value)},
       .aliasing = experimental::Aliasing::updates,
       .cost = [](const Call& call) { return Cost{0, cost_of_output(call).bytes / 2}; }},
      [](const Dims& x, const FillOptions& options) {
        required(options.value, "value");
        return x;
      },
      [](const Array& x, const FillOptions& options, Dims) {
        return cast_to(x.dtype, *options.value);
      },
      {{{3, 67}, {-2.7}}, {{4, 32}, {kLargest - 2}}, {{}, {-0.0}}, {{0}, {1}}},
      {{{4096, 4096}, {1}}});
}

Dims swapped(const Dims& dims, const TransposeOptions& options, const Dims& x) {
  Dims result = dims;
  std::swap(result[resolve_axis(required(options.dim0, "dim0"), x)],
            result[resolve_axis(required(options.dim1, "dim1"), x)]);
  return result;
}

Operator transpose() {
  using Options = TransposeOptions;
  return rearranging<Options>(
      {.name = "transpose",
       .summary = "A dense copy with the axes `dim0` and `dim1` swapped",
       .parameters = {parameter("dim0", &Options::dim0), parameter("dim1", &Options::dim1)}},
      [](const Dims& x, const Options& options) { return swapped(x, options, x); },
      [](const Array& x, const Options& options, Dims position) {
        return element_at(x, swapped(position, options, x.shape));
      },
      {{{17, 19}, {0, 1}},
       {{16, 2, 144}, {-1, 0}},
       {{67, 70}, {1, 0}},
       {{3, 5, 16}, {0, 1}},
       {{3, 0}, {1, 1}}},
      {{{4096, 4096}, {0, 1}}, {{4096, 32, 128}, {0, 1}}});
}

void infer_concat(const Call& call, std::span<TensorSpec> outputs) {
  const Tensor& first = call.input(0);
  const int axis = resolve_axis(required(call.options<ConcatOptions>().dim, "dim"), first.shape());
  outputs[0] = {first.dtype(), first.shape()};
  for (std::size_t i = 1; i < call.inputs.size() && call.input(i).defined(); ++i) {
    const Tensor& piece = call.input(i);
    Dims expected = first.shape();
    if (piece.rank() == first.rank()) expected[axis] = piece.shape()[axis];
    require(piece.dtype() == first.dtype() && piece.shape() == expected,
            "input {} is {} {}, which differs off dim {} from the first, {} {}", i, piece.dtype(),
            piece.shape(), axis, first.dtype(), first.shape());
    require(expected[axis] <= kLargest - outputs[0].shape[axis],
            "the size of the result overflows");
    outputs[0].shape[axis] += expected[axis];
  }
}

Sample concat_sample(DType dtype, Dims shape, int dim, const std::vector<std::int64_t>& extents) {
  std::vector<SampleInput> pieces;
  for (const std::int64_t extent : extents) {
    shape[dim] = extent;
    pieces.push_back(random_input(dtype, shape));
  }
  return sample(pieces, ConcatOptions{dim});
}

Operator concat() {
  return {
      .name = "concat",
      .summary = "The inputs end to end along `dim`",
      .inputs = {{"x0"}, {.name = "x1", .keyed = false, .optional = true}},
      .variadic = true,
      .parameters = {parameter("dim", &ConcatOptions::dim)},
      .make_options = make_options<ConcatOptions>,
      .signatures = uniform_signatures(kAllDTypes, 2),
      .infer = infer_concat,
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            const auto axis = static_cast<int>(*options_of<ConcatOptions>(options).dim);
            tabulate(outputs[0], [&](Dims position) {
              const Array* piece = inputs.data();
              while (position[axis] >= piece->shape[axis]) position[axis] -= piece++->shape[axis];
              return element_at(*piece, position);
            });
          },
      .samples =
          [](const Signature& t) {
            return by_size(t, {concat_sample(t[0], {3, 0}, -1, {37, 0, 50, 1}),
                               concat_sample(t[0], {2, 0, 16}, 1, {0, 3, 2}),
                               concat_sample(t[0], {0}, 0, {5})});
          },
      .benchmarks = [](const Signature& t) -> Samples {
        return {concat_sample(t[0], {0, 4096}, 0, {2048, 2048}),
                concat_sample(t[0], {4096, 0}, 1, {2047, 2048})};
      },
  };
}

Dims flipped_shape(const Dims& x, const FlipOptions& options) {
  std::array<bool, kMaxRank> listed{};
  for (const std::int64_t dim : required(options.dims, "dims")) {
    require(!std::exchange(listed.at(resolve_axis(dim, x)), true), "dims {} names an axis twice",
            *options.dims);
  }
  return x;
}

Operator flip() {
  return rearranging<FlipOptions>(
      {.name = "flip",
       .summary = "The elements in reverse order on each axis of `dims`",
       .parameters = {parameter("dims", &FlipOptions::dims)}},
      flipped_shape,
      [](const Array& x, const FlipOptions& options, Dims position) {
        for (const std::int64_t dim : *options.dims) {
          const auto axis = static_cast<int>(dim);
          position[axis] = x.shape[axis] - 1 - position[axis];
        }
        return element_at(x, position);
      },
      {{{3, 131}, {Dims{-1}}},
       {{3, 1203}, {Dims{1}}},
       {{2, 3, 48}, {Dims{2, 0}}},
       {{5, 16}, {Dims{0}}},
       {{0}, {Dims{0}}}},
      {{{4096, 4096}, {Dims{0}}}, {{4096, 4096}, {Dims{1}}}});
}

Operator roll() {
  return rearranging<RollOptions>(
      {.name = "roll",
       .summary = "The elements moved `shift` places on along `dim`, coming round at the end",
       .parameters = {parameter("shift", &RollOptions::shift),
                      parameter("dim", &RollOptions::dim)}},
      [](const Dims& x, const RollOptions& options) {
        required(options.shift, "shift");
        resolve_axis(required(options.dim, "dim"), x);
        return x;
      },
      [](const Array& x, const RollOptions& options, Dims position) {
        const auto axis = static_cast<int>(*options.dim);
        const std::int64_t n = x.shape[axis];
        position[axis] = (position[axis] + n - *options.shift % n) % n;
        return element_at(x, position);
      },
      {{{3, 80}, {13, -1}},
       {{2, 4700}, {-1301, 1}},
       {{2, 5, 16}, {-kLargest - 1, 1}},
       {{7, 3}, {23, 0}},
       {{2, 0}, {1, 1}}},
      {{{4096, 4096}, {37, 0}}, {{4096, 4096}, {37, 1}}});
}

template <class Keeps>
Operator triangle(const char* name, std::string_view relation) {
  return rearranging<TriangleOptions>(
      {.name = name,
       .summary = text("Each matrix with 0 in all but the places where column - row {} `diagonal`",
                       relation),
       .parameters = {parameter("diagonal", &TriangleOptions::diagonal)},
       .cost = [](const Call& call) { return Cost{0, cost_of_output(call).bytes * 0.75}; }},
      [](const Dims& x, const TriangleOptions&) {
        require(x.size() >= 2, "x must have at least two axes, got {}", x);
        return x;
      },
      [](const Array& x, const TriangleOptions& options, Dims position) {
        return Keeps()(position[-1] - position[-2], options.diagonal) ? element_at(x, position) : 0;
      },
      {{{2, 5, 67}, {30}},
       {{4, 1104}, {500}},
       {{9, 4}, {-2}},
       {{3, 1}, {0}},
       {{1, 48}, {kLargest}},
       {{2, 3}, {-kLargest - 1}}},
      {{{4096, 4096}, {}}});
}

Operator pad() {
  using enum PadMode;
  std::vector<experimental::Parameter> parameters = border_parameters();
  parameters.push_back(parameter("value", &PadOptions::value));
  return rearranging<PadOptions>(
      {.name = "pad",
       .summary = "x with a border of `pads`: constant, replicate, reflect or circular",
       .parameters = parameters},
      padded_shape, padded_value,
      {{{3, 50}, {{{1, 2}, {19, 22}}, constant, -2.7}},
       {{2, 2, 32}, {{{0, 0}, {1, 0}, {16, 32}}, constant, 3}},
       {{2, 0}, {{{0, 1}, {2, 1}}, constant, 1}},
       {{1, 3, 45}, {{{1, 0}, {0, 2}, {21, 3}}, replicate}},
       {{3, 48}, {{{2, 1}, {47, 20}}, reflect}},
       {{1, 600}, {{{0, 1}, {301, 202}}, constant, 5}},
       {{2, 600}, {{{0, 0}, {301, 202}}, replicate}},
       {{2, 600}, {{{0, 0}, {301, 202}}, reflect}},
       {{2, 3}, {{{5, 3}, {40, 31}}, circular}},
       {{2, 41}, {{{0, 0}, {3, 50}}, circular}}},
      {{{4096, 4096}, {{{1, 2}, {1, 2}}, constant}}, {{4096, 4096}, {{{3, 3}, {3, 3}}, reflect}}});
}

}  // namespace

Dims padded_shape(const Dims& x, const PadOptions& options) {
  const PadMode mode = required(options.mode, "mode");
  require(std::ssize(options.pads) == x.size(),
          "pads must hold a (before, after) pair for each axis of {}, got {} pairs", x,
          options.pads.size());
  Dims shape = x;
  for (int axis = 0; axis < x.size(); ++axis) {
    const auto [before, after] = options.pads[axis];
    require(before >= 0 && after >= 0, "pads must not be negative, got ({}, {})", before, after);
    const std::int64_t widest = std::max(before, after);
    require(widest <= kLargest / 4, "the pads ({}, {}) overflow", before, after);
    require(mode != PadMode::reflect || widest == 0 || widest < x[axis],
            "reflect needs pads below the extent, got ({}, {}) for axis {} of {}", before, after,
            axis, x);
    require(mode == PadMode::constant || widest == 0 || x[axis] > 0,
            "only a constant can pad the empty axis {} of {}", axis, x);
    shape[axis] += before + after;
  }
  return shape;
}

Exact padded_value(const Array& x, const PadOptions& options, Dims position) {
  for (int axis = 0; axis < position.size(); ++axis) {
    const std::int64_t n = x.shape[axis];
    std::int64_t& i = position[axis] -= options.pads[axis].before;
    if (i >= 0 && i < n) continue;
    switch (*options.mode) {
      case PadMode::constant: return cast_to(x.dtype, options.value);
      case PadMode::replicate: i = std::clamp<std::int64_t>(i, 0, n - 1); break;
      case PadMode::reflect: i = i < 0 ? -i : 2 * (n - 1) - i; break;
      case PadMode::circular: i = (i % n + n) % n;
    }
  }
  return element_at(x, position);
}

std::vector<experimental::Parameter> border_parameters() {
  return {parameter("pads", &PadOptions::pads), parameter("mode", &PadOptions::mode)};
}

Samples by_size(const Signature& dtypes, Samples samples) {
  constexpr std::array kOfEachSize{DType::u8, DType::bf16, DType::f32, DType::i64};
  if (!is_among(dtypes[0], kOfEachSize)) samples.resize(1);
  return samples;
}

std::int64_t index_of(const Dims& position, const Dims& shape) {
  std::int64_t index = 0;
  for (int axis = 0; axis < shape.size(); ++axis) index = index * shape[axis] + position[axis];
  return index;
}

void tabulate(Array& out, const std::function<Exact(Dims position)>& value) {
  for (std::int64_t i = 0; i < std::ssize(out.values); ++i) {
    out.values[i] = value(position_of(i, out.shape));
  }
}

Cost cost_of_output(const Call& call) {
  return {0, 2 * static_cast<double>(byte_count(call.output()))};
}

std::vector<Operator> movement_operators() {
  return {copy(),
          contiguous(),
          fill(),
          transpose(),
          concat(),
          flip(),
          roll(),
          triangle<std::greater_equal<>>("triu", ">="),
          triangle<std::less_equal<>>("tril", "<="),
          pad()};
}

}  // namespace stoker::ops
