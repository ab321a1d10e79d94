#include "ops/elementwise/common.hpp"

#include <bit>
#include <cmath>

#include "stoker/experimental/trace.hpp"

namespace stoker::ops {
namespace {

/// One dtype for each size, so that formulas which only move bits share their kernels.
DType integer_of_size(DType dtype) {
  constexpr std::array kBySize{DType::u8, DType::i16, DType::i32, DType::i64};
  return kBySize.at(std::countr_zero(size_of(dtype)));
}

/// The narrowest of f32, f64, i32 and i64 that holds every value of `dtype`.
DType computed_in(DType dtype) {
  if (!is_integer(dtype)) return accumulator_of(dtype);
  return dtype == DType::u32 || dtype == DType::i64 ? DType::i64 : DType::i32;
}

SampleInput every_half(DType dtype) {
  return {dtype, {1 << 16}, [dtype](Random&, std::int64_t index) {
            return load(dtype, reinterpret_cast<const std::byte*>(&index));
          }};
}

}  // namespace

MapCall::MapCall(const Call& call)
    : bound(call.op->formula(call)),
      graph(bound.formula.graph()),
      inputs(call.inputs.first(graph.inputs)),
      out(call.output()),
      fused(call.op->make_options == make_options<FusedOptions>) {
  if (fused) {
    compute = call.options<FusedOptions>().compute.value_or(accumulator_of(out.dtype()));
  } else {
    const bool compares = out.dtype() == DType::boolean && !bound.moves_bits;
    compute = computed_in(type_of(compares ? *inputs[0] : out));
  }
  if (call.option_struct == nullptr) return;
  for (std::size_t i = 0; i < parameter_bits.size(); ++i) {
    const Scalar& value = bound.parameters[i];
    parameter_bits[i] =
        bound.moves_bits ? bits_of(out.dtype(), value) : expr::bits_in(compute, value);
  }
}

DType MapCall::type_of(const Tensor& operand) const {
  return bound.moves_bits ? integer_of_size(operand.dtype()) : operand.dtype();
}

const Formula* cast_formula(DType from, DType to) {
  static const Formula identity = fuse([](const Expr& x) { return x; });
  const auto in_f32 = [](DType dtype) { return dtype == DType::f32 || is_half(dtype); };
  return from != to && in_f32(to) && (in_f32(from) || from == DType::boolean) ? &identity : nullptr;
}

Dims broadcast_of_inputs(const Call& call) {
  Dims shape = call.input(0).shape();
  for (const Tensor* input : call.inputs.subspan(1)) {
    if (input->defined() && input->shape() != shape) {
      shape = broadcast_shapes(shape, input->shape());
    }
  }
  return shape;
}

void for_each_element(Inputs inputs, Array& y, const std::function<Exact(Elements)>& exact) {
  std::vector<Exact> elements(inputs.size());
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    const Dims position = position_of(i, y.shape);
    for (std::size_t n = 0; n < inputs.size(); ++n) {
      if (given(inputs[n])) elements[n] = element_at(inputs[n], position);
    }
    y.values[i] = exact(elements);
  }
}

ErrorBound four_ulps(const Signature& dtypes) {
  return is_float(dtypes.back()) ? ErrorBound{.ulps = 4} : ErrorBound{};
}

ErrorBound sixteen_ulps(const Signature& dtypes) {
  return {.ulps = 16, .absolute = static_cast<double>(ulp(accumulator_of(dtypes.back()), 1))};
}

SampleInput wide_input(DType dtype, const Dims& shape) {
  if (is_integer(dtype)) return random_input(dtype, shape);
  return {dtype, shape, [](Random& random, std::int64_t) {
            return std::ldexp(Exact{random.normal()}, static_cast<int>(random.below(30)) - 20);
          }};
}

Samples unary_samples(DType dtype, const experimental::AnyOptions& options) {
  std::vector<Exact> specials = special_values(dtype);
  // Where activations and exp overflow, ties, and arguments of sin that need many digits of pi.
  specials.insert(specials.end(), {20.625, -20.625, 88.5, -88.5, 100, -100, 709.5, -740, 0.5, -0.5,
                                   1.5, 2.5, 0x1p23L + 1, 355, 1e9, 0x1.f37c8ap95L, -1e300L});
  Samples samples{{{batched(random_input(dtype, {5, 67}, 3))}, options},
                  {{wide_input(dtype, {4099})}, options},
                  {{fixed_input(dtype, {4 * std::ssize(specials) + 3}, specials)}, options},
                  {{random_input(dtype, {})}, options},
                  {{random_input(dtype, {3, 0})}, options}};
  if (is_half(dtype)) samples.push_back({{every_half(dtype)}, options});
  return samples;
}

Samples elementwise_benchmarks(const std::vector<DType>& inputs,
                               const experimental::AnyOptions& options) {
  Samples samples;
  for (const Dims& shape : {Dims{1, 4096}, Dims{8192, 4096}}) {
    Sample& sample = samples.emplace_back(Sample{.options = options});
    for (const DType dtype : inputs) sample.inputs.push_back(random_input(dtype, shape));
  }
  return samples;
}

std::vector<Operator> elementwise_operators() {
  std::vector<Operator> all = plain_elementwise_operators();
  for (Operator& op : parametric_operators()) all.push_back(std::move(op));
  all.push_back(fused_expr());
  return all;
}

}  // namespace stoker::ops

namespace stoker {

Expr experimental::trace(const Operator& op, std::span<const Expr> inputs, const void* options) {
  require(op.formula != nullptr, "'{}' is not an elementwise operator", op.name);
  try {
    const AnyOptions held = op.make_options ? op.make_options(options) : nullptr;
    const BoundFormula bound = op.formula({.op = &op, .option_struct = held.get()});
    const expr::Graph& graph = bound.formula.graph();
    require(inputs.size() == graph.inputs, "expected {} inputs, got {}", graph.inputs,
            inputs.size());
    return expr::substitute(graph, inputs, bound.parameters);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", op.name, error.what());
  }
}

}  // namespace stoker
