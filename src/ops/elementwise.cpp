#include "stoker/ops/elementwise.hpp"

#include <cmath>
#include <string>

#include "expr/graph.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

enum class Domain : std::uint8_t { arithmetic, real, activation };

void infer_broadcast(const Call& call, std::span<TensorSpec> outputs) {
  TensorSpec& y = outputs[0];
  y = {call.input(0).dtype(), call.input(0).shape()};
  for (const Tensor* input : call.inputs.subspan(1)) {
    if (input->defined() && input->shape() != y.shape) {
      y.shape = broadcast_shapes(y.shape, input->shape());
    }
  }
}

ErrorBound error_limit(Domain domain, DType dtype) {
  if (is_integer(dtype)) return {};
  if (domain != Domain::activation) return {.ulps = 4};
  return {.ulps = 16, .absolute = static_cast<double>(ulp(accumulator_of(dtype), 1))};
}

/// Both signs and every magnitude, up to where exp overflows in f64.
SampleInput wide_input(DType dtype, const Dims& shape) {
  if (is_integer(dtype)) return random_input(dtype, shape);
  return {dtype, shape, [](Random& random, std::int64_t) {
            return std::ldexp(Exact{random.normal()}, static_cast<int>(random.below(30)) - 20);
          }};
}

Samples unary_samples(DType dtype) {
  std::vector<Exact> specials = special_values(dtype);
  specials.insert(specials.end(), {20.625, -20.625, 88.5, -88.5, 100, -100, 709.5, -740});
  return {{{batched(random_input(dtype, {5, 67}, 3))}},
          {{wide_input(dtype, {4099})}},
          {{fixed_input(dtype, {4 * std::ssize(specials) + 3}, specials)}},
          {{random_input(dtype, {})}},
          {{random_input(dtype, {3, 0})}}};
}

Samples binary_samples(Domain domain, DType dtype) {
  // An activation may underflow where the exact value does not, which a huge factor would expose.
  const std::vector<Exact> specials = domain == Domain::activation
                                          ? std::vector<Exact>{0, -0.0L, 1, -3, kInfinity, kNan}
                                          : special_values(dtype);
  const std::int64_t count = std::ssize(specials);
  const auto pair = [&](const Dims& a, const Dims& b) {
    return Sample{{random_input(dtype, a, 2), random_input(dtype, b)}};
  };
  return {{{batched(random_input(dtype, {5, 67}, 3)), batched(random_input(dtype, {5, 67}))}},
          {{fixed_input(dtype, {count, 1}, specials), fixed_input(dtype, {3 * count}, specials)}},
          pair({3, 2048}, {3, 2048}),
          pair({9, 64}, {64}),
          pair({2, 1, 5, 1}, {3, 1, 7}),
          pair({}, {33}),
          pair({4, 0}, {1})};
}

Samples benchmarks(DType dtype, std::size_t inputs) {
  Samples samples;
  for (const Dims& shape : {Dims{1, 4096}, Dims{4096, 4096}}) {
    samples.push_back({std::vector(inputs, random_input(dtype, shape))});
  }
  return samples;
}

/// `exact` takes two values, and ignores the second if the operator is unary.
template <Domain kDomain, class Function>
void evaluate(const Function& exact, Inputs inputs, Array& y) {
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    const Dims position = position_of(i, y.shape);
    const Exact a = element_at(inputs.front(), position);
    const Exact b = element_at(inputs.back(), position);
    y.values[i] = exact(a, b);
    if constexpr (kDomain == Domain::arithmetic) {
      if (!is_integer(y.dtype)) continue;
      y.values[i] =
          wrap_to(y.dtype, exact(static_cast<WideInteger>(a), static_cast<WideInteger>(b)));
    }
  }
}

Operator elementwise(std::string name, std::vector<experimental::Input> inputs,
                     std::string definition, Domain domain, const Formula& formula,
                     decltype(Operator::reference) reference) {
  const std::size_t arity = formula.graph().inputs;
  return {
      .name = std::move(name),
      .summary = std::move(definition),
      .inputs = std::move(inputs),
      .signatures =
          uniform_signatures(domain == Domain::arithmetic ? kNumbers : kFloats, arity + 1),
      .aliasing = experimental::Aliasing::exact,
      .infer = infer_broadcast,
      .formula = [traced = formula](const Call&) { return experimental::BoundFormula{traced}; },
      .reference = std::move(reference),
      .error_limit = [domain](const Signature& dtypes) { return error_limit(domain, dtypes[0]); },
      .samples =
          [arity, domain](const Signature& dtypes) {
            return arity == 1 ? unary_samples(dtypes[0]) : binary_samples(domain, dtypes[0]);
          },
      .benchmarks = [arity](const Signature& dtypes) { return benchmarks(dtypes[0], arity); },
  };
}

/// The formula as it was written, for a summary.
std::string definition(std::string formula) {
  constexpr std::string_view kQualifier = "primitive::";
  for (std::size_t at = 0; (at = formula.find(kQualifier)) != std::string::npos;) {
    formula.erase(at, kQualifier.size());
  }
  return formula + ", element by element";
}

void infer_fused(const Call& call, std::span<TensorSpec> outputs) {
  const std::size_t needed = call.options<FusedOptions>().expr.graph().inputs;
  for (std::size_t i = 1; i < call.inputs.size(); ++i) {
    const Tensor& input = call.input(i);
    require(input.defined() || i >= needed, "the formula uses x{}, which was not given", i);
    if (!input.defined()) continue;
    require(call.input(i - 1).defined(), "x{} was given without x{}", i, i - 1);
    require(input.dtype() == call.input(0).dtype(), "x{} is {}, but x0 is {}", i, input.dtype(),
            call.input(0).dtype());
  }
  infer_broadcast(call, outputs);
}

Exact evaluate_step(expr::Primitive primitive, Exact a, Exact b, Exact c) {
  using enum expr::Primitive;
  switch (primitive) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case div: return a / b;
    case neg: return -a;
    case less: return a < b ? 1 : 0;
    case select: return a != 0 ? b : c;
    case abs: return std::abs(a);
    case exp: return std::exp(a);
    case log1p: return std::log1p(a);
    case tanh: return std::tanh(a);
    case erfc: return std::erfc(a);
    case input:
    case constant: break;
  }
  return a;
}

void reference_fused(Inputs inputs, const void* options, Outputs outputs) {
  const std::vector<expr::Node>& nodes = options_of<FusedOptions>(options).expr.graph().nodes;
  Array& y = outputs[0];
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    std::vector<Exact> values;
    for (const expr::Node& node : nodes) {
      const auto [a, b, c] = node.operands;
      if (node.primitive == expr::Primitive::input) {
        values.push_back(element_at(inputs[a], position_of(i, y.shape)));
      } else if (node.primitive == expr::Primitive::constant) {
        values.push_back(node.constant);
      } else {
        values.push_back(evaluate_step(node.primitive, values[a], values[b], values[c]));
      }
    }
    y.values[i] = values.back();
  }
}

Sample fused_sample(DType dtype, std::string_view formula, const std::vector<Dims>& shapes) {
  Sample result = sample({}, FusedOptions{Formula::parse(formula)});
  for (const Dims& shape : shapes) result.inputs.push_back(random_input(dtype, shape));
  return result;
}

Operator fused_expr() {
  std::vector<experimental::Input> inputs;
  inputs.reserve(Formula::kMaxInputs);
  for (std::size_t i = 0; i < Formula::kMaxInputs; ++i) {
    inputs.push_back({.name = text("x{}", i), .keyed = i == 0, .optional = i > 0});
  }
  return {
      .name = "fused_expr",
      .summary = "A formula over the broadcast inputs, in one pass that rounds only the result",
      .inputs = inputs,
      .parameters = {parameter("expr", &FusedOptions::expr)},
      .make_options = make_options<FusedOptions>,
      .signatures = uniform_signatures(kFloats, 2),
      .aliasing = experimental::Aliasing::exact,
      .infer = infer_fused,
      .formula =
          [](const Call& call) {
            return experimental::BoundFormula{call.options<FusedOptions>().expr};
          },
      .reference = reference_fused,
      .error_limit = summation_bound,
      .samples = [](const Signature& dtypes) -> Samples {
        const DType t = dtypes[0];
        return {fused_sample(t, "mul(silu(x0), add(x1, 0.5))", {{3, 700}, {3, 700}}),
                fused_sample(t, "sub(mul(relu(x0), x2), tanh(x1))", {{4, 9}, {9}, {4, 1}}),
                fused_sample(t, "x0", {{5}, {2, 1}}), fused_sample(t, "2.5", {{17}})};
      },
      .benchmarks = [](const Signature& dtypes) -> Samples {
        return {fused_sample(dtypes[0], "add(mul(relu(sub(x0, 0.5)), x1), mul(x0, 2))",
                             {{4096, 4096}, {4096, 4096}})};
      },
  };
}

}  // namespace

std::vector<Operator> elementwise_operators() {
#define STOKER_RECORD(name, domain, formula, traced, exact, ...)                        \
  elementwise(#name, {__VA_ARGS__}, definition(#formula), Domain::domain, fuse(traced), \
              [](Inputs inputs, const void*, Outputs outputs) {                         \
                evaluate<Domain::domain>(exact, inputs, outputs[0]);                    \
              }),
#define STOKER_UNARY(name, domain, formula, exact)                  \
  STOKER_RECORD(                                                    \
      name, domain, formula, [](const Expr& x) { return name(x); }, \
      [](auto x, auto) -> decltype(x) { return exact; }, {"x"})
// NOLINTBEGIN(bugprone-macro-parentheses): a and b are names to declare
#define STOKER_BINARY(name, a, b, domain, formula, exact)                             \
  STOKER_RECORD(                                                                      \
      name, domain, formula, [](const Expr& a, const Expr& b) { return name(a, b); }, \
      [](auto a, auto b) -> decltype(a) { return exact; }, {#a}, {#b})
  // NOLINTEND(bugprone-macro-parentheses)
  return {
#include "stoker/ops/elementwise.def"
      fused_expr()};
}

}  // namespace stoker::ops
