// Every operator that has a formula, and cast.
#include "ops/elementwise.hpp"

#include <array>

#include "backends/cpu/families.hpp"
#include "backends/cpu/formula.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/mapping.hpp"
#include "backends/cpu/runs.hpp"
#include "backends/cpu/simd/primitives.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cpu {
namespace {

using expr::Graph;
using expr::Node;
using expr::Primitive;

/// Does a small call that is one primitive on f32 arrays, with nothing to set up.
bool try_single_step(const ops::MapCall& map) {
  const Graph& graph = map.graph;
  const std::size_t leaves = graph.nodes.size() - 1;
  const auto is_array = [&](const Tensor& tensor) {
    return tensor.dtype() == DType::f32 && tensor.is_dense() && tensor.numel() == map.out.numel();
  };
  if (leaves < 1 || leaves > 3 || map.out.numel() > grain_for(1) || !is_array(map.out))
    return false;

  std::array<const float*, 3> arrays{};
  for (std::size_t i = 0; i < leaves; ++i) {
    const Node& leaf = graph.nodes[i];
    if (leaf.primitive != Primitive::input || !is_array(*map.inputs[leaf.operands[0]]))
      return false;
    arrays[i] = static_cast<const float*>(map.inputs[leaf.operands[0]]->data());
  }
  const Node& step = graph.nodes.back();
  const auto [a, b, c] = step.operands;
  const std::array operands{arrays[a], arrays[b], arrays[c]};
  apply(step.primitive, operands.data(), static_cast<float*>(map.out.data()), map.out.numel());
  return true;
}

[[gnu::noinline]] void run_program(const Call& call, const ops::MapCall& map) {
  std::array<DType, Formula::kMaxInputs> types{};
  std::ranges::transform(map.inputs, types.begin(),
                         [&](const Tensor* x) { return map.type_of(*x); });
  const FormulaProgram program(map.graph, map.compute, types, map.type_of(map.out),
                               map.parameter_bits);
  map_tensors(call, program);
}

void run_formula(const Call& call) {
  const ops::MapCall map(call);
  if (!try_single_step(map)) run_program(call, map);
}

void run_cast(const Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& out = call.output();
  if (const Formula* formula = ops::cast_formula(x.dtype(), out.dtype())) {
    const FormulaProgram program(formula->graph(), DType::f32, std::array{x.dtype()}, out.dtype());
    map_tensors(call, program);
    return;
  }
  const bool saturate = call.options<CastOptions>().saturate;
  const LoopNest nest = LoopNest::elements(out, call.inputs);
  parallel_for(threads_of(call), nest.count(), grain_for(1),
               [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
                 for_each_run(nest, begin, end, end, [&](std::int64_t index, std::int64_t count) {
                   convert(run_of(x, nest, 1, index), run_of(out, nest, 0, index), count, saturate);
                 });
               });
}

}  // namespace

void add_elementwise(Table& table) {
  const auto add = [&](const std::string& op, void (*run)(const Call&)) {
    Kernel row = with_function(exacting_row(op, "map"), run);
    row.runs_formulas = true;
    add_rows(table, row);
  };
  for (const experimental::Operator* op : table.operators()) {
    if (op->formula) add(op->name, run_formula);
  }
  add("cast", run_cast);
}

}  // namespace stoker::cpu
