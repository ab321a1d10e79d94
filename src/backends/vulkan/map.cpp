// Rows that run on the elementwise driver.
#include <algorithm>
#include <cstdlib>

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"
#include "ops/elementwise.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::vulkan {
namespace {

/// Below this many elements a launch costs more than the work, however that is done.
constexpr Index kLarge = Index{1} << 17;
constexpr Index kAccessBytes = 16;

constexpr auto kInputNames =
    std::to_array<std::string_view>({"X0", "X1", "X2", "X3", "X4", "X5", "X6", "X7"});
static_assert(kInputNames.size() == Formula::kMaxInputs);

/// INPUT(i), for each number of inputs.
const std::string& choice_among(std::size_t inputs) {
  static const auto all = [] {
    std::array<std::string, kInputNames.size()> choices{"X0"};
    for (std::size_t i = 1; i < choices.size(); ++i) {
      choices[i] = text("((i) == {0} ? X{0} : {1})", i, choices[i - 1]);
    }
    return choices;
  }();
  return all.at(inputs - 1);
}

struct Mapping {
  const Tensor& out;
  std::span<const Tensor* const> inputs;
  const ops::MapCall* formula = nullptr;  ///< A copy or a cast if there is none.
  bool may_flush = false;
  bool saturate = false;

  [[nodiscard]] const Tensor& operand(std::size_t i) const { return i == 0 ? out : *inputs[i - 1]; }
  [[nodiscard]] DType type_of(const Tensor& x) const {
    return formula ? formula->type_of(x) : x.dtype();
  }
};

/// How many elements a thread can take with one access to each operand. An input may also repeat
/// one element, and the last run of a single loop may be cut short.
Index run_length(const Mapping& mapping, const LoopNest& nest) {
  Index run = kAccessBytes;
  for (std::size_t i = 0; i < nest.operands(); ++i) {
    if (nest.strides(i)[-1] == 0) continue;
    run = std::min(run, kAccessBytes / static_cast<Index>(size_of(mapping.operand(i).dtype())));
  }
  const auto whole = [run](Index elements) { return (elements & (run - 1)) == 0; };
  bool possible = nest.extents().size() == 1 ? nest.count() >= run : whole(nest.extents()[-1]);
  for (std::size_t i = 0; i < nest.operands() && possible; ++i) {
    const Tensor& operand = mapping.operand(i);
    const Dims& strides = nest.strides(i);
    possible = strides[-1] == 0 ||
               (strides[-1] == 1 && gpu::aligned(operand.data(), run * size_of(operand.dtype())) &&
                std::all_of(strides.begin(), strides.end() - 1, whole));
  }
  return possible ? run : 1;
}

/// With room for the threads that start past the end.
bool counts_in_32_bits(const LoopNest& nest) {
  constexpr Index kLimit = (Index{1} << 31) - (Index{1} << 16);
  bool fits = nest.count() < kLimit;
  for (std::size_t i = 0; i < nest.operands(); ++i) {
    Index reach = 0;
    for (int axis = 0; axis < nest.extents().size(); ++axis) {
      reach += (nest.extents()[axis] - 1) * std::abs(nest.strides(i)[axis]);
    }
    fits = fits && reach < kLimit;
  }
  return fits;
}

void describe_formula(Shader& shader, const ops::MapCall& formula) {
  const DType compute = formula.compute;
  const char* integers = compute == DType::i32 ? "int" : "Index";
  shader.define("COMPUTE", is_integer(compute) ? integers : "Real");
  shader.define("INTEGERS", is_integer(compute)).define("FORMULA", formula.graph.source(compute));
  if (formula.graph.uses(expr::Primitive::parameter)) {
    const auto [first, second] = formula.parameter_bits;
    shader.define("PARAMETERS", true);
    shader.indices("parameters", std::array{static_cast<Index>(first), static_cast<Index>(second)});
  }
  if (is_integer(compute) && formula.graph.uses(expr::Primitive::remainder)) {
    shader.may_report(gpu::Fault::remainder);
  }
}

void describe_cast(Shader& shader, const Mapping& mapping) {
  const DType from = mapping.inputs[0]->dtype();
  const DType to = mapping.out.dtype();
  const auto narrow = [](DType dtype) { return is_half(dtype) || dtype == DType::f32; };
  if (from != to && narrow(from) && narrow(to)) {
    shader.define("COMPUTE", "Real").define("INTEGERS", false).define("FORMULA", "return x[0];");
  } else {
    shader.define("FORMULA", "return convert_bits(x[0], X0.type, Y.type, args.saturate != 0);");
    shader.integer("saturate", mapping.saturate ? 1 : 0);
  }
}

void dispatch_map(const Call& call, const Mapping& mapping) {
  const LoopNest nest = LoopNest::elements(mapping.out, mapping.inputs);
  const bool large = nest.count() >= kLarge;
  const bool tailors = gpu_of(call).adapter.tailors_shaders && counts_in_32_bits(nest);
  const Index run = tailors ? run_length(mapping, nest) : 1;
  const bool in_runs = run > 1 || (tailors && large);

  Shader shader(call, "map.comp",
                {.threads = 128,
                 .in_f64 = mapping.formula != nullptr && mapping.formula->compute == DType::f64,
                 .any_dtypes = !in_runs,
                 .may_flush = mapping.may_flush});
  shader.writes("Y", mapping.out, mapping.type_of(mapping.out)).walk(nest, run);
  int repeats = 0;
  for (std::size_t i = 0; i < mapping.inputs.size(); ++i) {
    shader.reads(kInputNames.at(i), *mapping.inputs[i], mapping.type_of(*mapping.inputs[i]));
    if (run > 1 && nest.strides(i + 1)[-1] == 0) repeats |= 1 << i;
  }
  shader.define("INPUTS", mapping.inputs.size());
  shader.define("INPUT(i)", choice_among(mapping.inputs.size()));
  if (mapping.formula) {
    describe_formula(shader, *mapping.formula);
  } else {
    describe_cast(shader, mapping);
  }
  // Memory's latency is hidden only with several loads in flight from each thread.
  const Index steps = in_runs && large ? 4 : 1;
  if (in_runs) {
    shader.define("RUN", run).define("STEPS", steps).define("REPEATS", repeats);
    shader.integer("tail", nest.count() % run);
  }
  shader.cover(ceil_div(nest.count(), run * steps));
}

bool is_lenient(const Call& call, const ops::MapCall& formula) {
  return formula.fused && call.contract.precision != Precision::strict;
}

template <bool kFlushingIsHarmless>
void run_formula(const Call& call) {
  const ops::MapCall formula(call);
  dispatch_map(call, {formula.out, formula.inputs, &formula,
                      kFlushingIsHarmless || is_lenient(call, formula)});
}

void run_cast(const Call& call) {
  dispatch_map(call, {.out = call.output(),
                      .inputs = call.inputs,
                      .saturate = call.options<CastOptions>().saturate});
}

Decline computes_in_f64(const Call& call) {
  if (gpu_of(call).adapter.has_f64) return nullptr;
  return call.op->formula(call).moves_bits ? nullptr : needs_f64(call);
}

/// Nothing in one can make a subnormal matter, beside the absolute error that it is allowed.
bool is_activation(const experimental::Operator& op) {
  return op.inputs.size() == 1 && op.parameters.empty() && op.error_limit &&
         op.error_limit(op.signatures.front()).absolute > 0;
}

}  // namespace

bool formula_may_flush(const Call& call) { return is_lenient(call, ops::MapCall(call)); }

void dispatch_cast(const Call& call, const Tensor& out, const Tensor& x) {
  dispatch_map(call, {out, std::array{&x}});
}

void add_map_rows(Table& table) {
  const auto add = [&](const std::string& op, Decline (*supports)(const Call&),
                       void (*run)(const Call&)) {
    add_rows(table, {.op = op,
                     .backend = Backend::vulkan,
                     .name = "map",
                     .guarantee = kExacting,
                     .layouts = Layouts::strided,
                     .runs_formulas = true,
                     .efficiency = {0.3, 0.8},
                     .supports = supports,
                     .run = run});
  };
  for (const experimental::Operator* op : table.operators()) {
    if (!op->formula) continue;
    add(op->name, computes_in_f64, is_activation(*op) ? run_formula<true> : run_formula<false>);
  }
  add("cast", nullptr, run_cast);
}

}  // namespace stoker::vulkan
