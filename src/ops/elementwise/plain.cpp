// The records of elementwise.def.
#include <cmath>
#include <string>

#include "ops/elementwise/common.hpp"
#include "stoker/ops/elementwise.hpp"

namespace stoker::ops {
namespace {

enum class Domain : std::uint8_t { arithmetic, division, extreme, comparison, real, activation };

constexpr bool takes_integers(Domain domain) { return domain < Domain::real; }

/// For the exact values of elementwise.def, which may come as `WideInteger`.
template <class T>
bool is_nan(T x) {
  return std::isnan(static_cast<Exact>(x));
}

/// An entry of elementwise.def. A unary operator's exact value ignores its second argument.
struct Entry {
  const char* name;
  std::array<const char*, 2> inputs;
  Domain domain;
  const char* summary;
  Expr (*traced)(std::span<const Expr> inputs);
  Exact (*exact)(Exact, Exact);
  WideInteger (*exact_on_integers)(WideInteger, WideInteger);

  [[nodiscard]] std::size_t arity() const { return inputs[1] ? 2 : 1; }
};

template <Domain kDomain, class Function>
constexpr decltype(Entry::exact_on_integers) on_integers(Function exact) {
  if constexpr (takes_integers(kDomain)) {
    return exact;
  } else {
    return nullptr;
  }
}

#define STOKER_ENTRY(name, domain, summary, traced, exact, ...) \
  {#name,                                                       \
   {__VA_ARGS__},                                               \
   Domain::domain,                                              \
   summary,                                                     \
   traced,                                                      \
   exact,                                                       \
   on_integers<Domain::domain>(exact)},
#define STOKER_UNARY(name, domain, summary, formula, exact)                              \
  STOKER_ENTRY(                                                                          \
      name, domain, summary, [](std::span<const Expr> x) { return stoker::name(x[0]); }, \
      []<class T>(T x, T) -> T { return exact; }, "x")
// NOLINTBEGIN(bugprone-macro-parentheses): a and b are names to declare
#define STOKER_BINARY(name, a, b, domain, summary, formula, exact)                             \
  STOKER_ENTRY(                                                                                \
      name, domain, summary, [](std::span<const Expr> x) { return stoker::name(x[0], x[1]); }, \
      []<class T>(T a, T b) -> T { return static_cast<T>(exact); }, #a, #b)
// NOLINTEND(bugprone-macro-parentheses)
constexpr Entry kEntries[]{
#include "stoker/ops/elementwise.def"
};

SampleInput transformed(SampleInput input, Exact (*function)(Exact)) {
  input.draw = [function, draw = std::move(input.draw)](Random& random, std::int64_t index) {
    return function(draw(random, index));
  };
  return input;
}

std::vector<Exact> binary_specials(Domain domain, DType dtype) {
  // An activation may underflow where the exact value does not, which a huge factor would expose.
  if (domain == Domain::activation) {
    return {0, -0.0L, 1, -1, 2, -3, 0.5, -0.5, kInfinity, -kInfinity, kNan};
  }
  std::vector<Exact> specials = special_values(dtype);
  if (domain == Domain::extreme) {
    std::erase_if(specials, [](Exact x) { return x == 0 && std::signbit(x); });
  }
  return specials;
}

Samples binary_samples(Domain domain, DType dtype) {
  const std::vector<Exact> specials = binary_specials(domain, dtype);
  const std::int64_t count = std::ssize(specials);
  const auto pair = [&](const Dims& a, const Dims& b) {
    return Sample{{random_input(dtype, a, 2), random_input(dtype, b)}};
  };
  const SampleInput positive = transformed(wide_input(dtype, {3, 1024}), std::abs);
  Samples samples{
      {{batched(random_input(dtype, {5, 67}, 3)), batched(random_input(dtype, {5, 67}))}},
      {{fixed_input(dtype, {count, 1}, specials), fixed_input(dtype, {48}, specials)}},
      {{positive, random_input(dtype, {3, 1024}, 8)}},
      pair({3, 272}, {272}),
      pair({2, 1}, {2, 272}),
      pair({2, 1, 5, 1}, {3, 1, 7}),
      pair({}, {33}),
      pair({4, 0}, {1})};
  if (domain == Domain::division && is_integer(dtype)) {
    const auto nonzero = dtype == DType::u8 || dtype == DType::u32
                             ? +[](Exact x) { return std::max<Exact>(x, 1); }
                             : +[](Exact x) { return x == 0 ? 7 : x; };
    for (Sample& sample : samples) sample.inputs[1] = transformed(sample.inputs[1], nonzero);
  }
  return samples;
}

Samples samples_of(const Entry& entry, DType dtype) {
  return entry.arity() == 2 ? binary_samples(entry.domain, dtype) : unary_samples(dtype);
}

void evaluate(const Entry& entry, Inputs inputs, Array& y) {
  for_each_element(inputs, y, [&](Elements x) {
    if (!is_integer(inputs[0].dtype)) return entry.exact(x.front(), x.back());
    return wrap_to(y.dtype, entry.exact_on_integers(static_cast<WideInteger>(x.front()),
                                                    static_cast<WideInteger>(x.back())));
  });
}

Operator record_of(const Entry& entry) {
  const std::size_t arity = entry.arity();
  const std::span<const DType> dtypes = takes_integers(entry.domain) ? kNumbers : kFloats;
  const bool compares = entry.domain == Domain::comparison;
  Operator op{
      .name = entry.name,
      .summary = entry.summary,
      .signatures = compares ? uniform_signatures(dtypes, arity, DType::boolean)
                             : uniform_signatures(dtypes, arity + 1),
      .aliasing = experimental::Aliasing::exact,
      .infer =
          [compares](const Call& call, std::span<TensorSpec> outputs) {
            outputs[0] = {compares ? DType::boolean : call.input(0).dtype(),
                          broadcast_of_inputs(call)};
          },
      .formula = [traced =
                      Formula(arity, entry.traced)](const Call&) { return BoundFormula{traced}; },
      .reference = [&entry](Inputs inputs, const void*,
                            Outputs outputs) { evaluate(entry, inputs, outputs[0]); },
      .error_limit = entry.domain == Domain::activation ? sixteen_ulps : four_ulps,
      .samples = [&entry](const Signature& t) { return samples_of(entry, t[0]); },
      .benchmarks =
          [arity](const Signature& t) { return elementwise_benchmarks(std::vector(arity, t[0])); },
  };
  for (const char* name : std::span(entry.inputs).first(arity)) op.inputs.push_back({name});
  return op;
}

}  // namespace

std::vector<Operator> plain_elementwise_operators() {
  std::vector<Operator> operators(std::size(kEntries));
  std::ranges::transform(kEntries, operators.begin(), record_of);
  return operators;
}

}  // namespace stoker::ops
