// Every operator that has a formula, and cast.
#include "backends/cuda/elementwise.hpp"

#include <algorithm>

#include "backends/cuda/families.hpp"
#include "backends/cuda/kernels/elementwise_arguments.cuh"
#include "ops/elementwise.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cuda {
namespace {

/// The output, and then the inputs.
template <class T>
using PerOperand = std::array<T, LoopNest::kMaxOperands>;

struct Mapping {
  const Tensor& out;
  std::span<const Tensor* const> inputs;
  PerOperand<DType> types;
  const ops::MapCall* formula = nullptr;  ///< A cast if there is none.
  bool saturate = false;
};

/// Whether each run of an operand is one aligned vector.
bool comes_whole(const Tensor& operand, const Dims& strides, Index run) {
  return strides[-1] == 1 && aligned(operand.data(), run * size_of(operand.dtype())) &&
         std::all_of(strides.begin(), strides.end() - 1,
                     [run](Index stride) { return stride % run == 0; });
}

/// The elements that fill 16 bytes of the widest operand, if the output can be written so.
Index run_length(const Mapping& mapping, const LoopNest& nest) {
  std::size_t widest = 1;
  for (std::size_t i = 0; i < nest.operands(); ++i)
    widest = std::max(widest, size_of(mapping.types[i]));
  const auto run = static_cast<Index>(16 / widest);
  const bool divides = nest.extents().size() == 1 || nest.extents()[-1] % run == 0;
  return divides && comes_whole(mapping.out, nest.strides(0), run) ? run : 1;
}

// Every launch names its kernel, so these two do without format strings.

std::string function_of(const Mapping& mapping) {
  const ops::MapCall* formula = mapping.formula;
  if (formula == nullptr) return mapping.saturate ? "SaturatingCast" : "Cast";
  const bool divides =
      is_integer(formula->compute) && formula->graph.uses(expr::Primitive::remainder);
  return std::string(divides ? "Divide<Printed," : "Evaluate<Printed,")
      .append(spelling(formula->compute))
      .append(">");
}

std::string sources_of(const Mapping& mapping, const LoopNest& nest, Index run) {
  std::string sources;
  for (std::size_t i = 0; i < mapping.inputs.size(); ++i) {
    const Dims& strides = nest.strides(i + 1);
    const bool whole = run == 1 || comes_whole(*mapping.inputs[i], strides, run);
    sources.append(i == 0 ? "Source<" : ",Source<").append(1, static_cast<char>('0' + i));
    sources.append(",").append(spelling(mapping.types[i + 1])).append(",Access::");
    sources.append(whole ? "whole>" : strides[-1] == 0 ? "repeated>" : "strided>");
  }
  return sources;
}

template <int kSlots>
void launch_with_slots(const Call& call, const Mapping& mapping) {
  const LoopNest nest = LoopNest::elements(mapping.out, mapping.inputs);
  const Index run = run_length(mapping, nest);
  const bool flat = run > 1 && nest.extents().size() == 1;
  Program kernel = program("elementwise.cu", "elementwise", function_of(mapping), mapping.types[0],
                           run, flat, kSlots, sources_of(mapping, nest, run));
  ElementwiseArguments<kSlots> args{.out = mapping.out.data(),
                                    .fault = device_of(call).fault(),
                                    .tail = static_cast<int>(nest.count() % run),
                                    .steps = {1},
                                    .walk = walk_of<kSlots + 1>(nest, run)};
  for (std::size_t i = 0; i < mapping.inputs.size(); ++i) {
    args.inputs[i] = mapping.inputs[i]->data();
    args.steps[i + 1] = nest.strides(i + 1)[-1];
  }
  if (const ops::MapCall* formula = mapping.formula) {
    std::ranges::copy(formula->parameter_bits, args.parameters);
    kernel.prelude = printed(*formula);
  }

  // A small call ends soonest when it is spread thin.
  const Index blocks_to_fill = Index{8} * device_of(call).gpu().multiprocessors();
  args.runs = static_cast<int>(
      std::clamp<Index>(args.walk.count / (kMapThreads * blocks_to_fill), 1, kMostRuns));
  const Index blocks = std::max<Index>(ceil_div(args.walk.count, args.runs * kMapThreads), 1);
  require(blocks <= Grid::kMaxBlocks, "{} elements are more than a launch covers", nest.count());
  launch(call, kernel, {blocks, kMapThreads}, args);
}

void launch_map(const Call& call, const Mapping& mapping) {
  // Most calls have few inputs, and smaller arguments launch faster.
  if (mapping.inputs.size() <= 2) {
    launch_with_slots<2>(call, mapping);
  } else {
    launch_with_slots<Formula::kMaxInputs>(call, mapping);
  }
}

void run_formula(const Call& call) {
  const ops::MapCall map(call);
  Mapping mapping{map.out, map.inputs, {map.type_of(map.out)}, &map};
  std::ranges::transform(map.inputs, mapping.types.begin() + 1,
                         [&](const Tensor* x) { return map.type_of(*x); });
  launch_map(call, mapping);
}

void run_cast(const Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& out = call.output();
  const bool saturate = call.options<CastOptions>().saturate && x.dtype() != out.dtype();
  launch_map(call, {out, call.inputs, {out.dtype(), x.dtype()}, nullptr, saturate});
}

}  // namespace

std::string printed(const ops::MapCall& formula) {
  return "struct Printed { template <class T> static T of(const T* x, const T* p) { " +
         formula.graph.source(formula.compute) + " } };";
}

void launch_cast(const Call& call, const Tensor& out, const Tensor& x) {
  launch_map(call, {out, std::array{&x}, {out.dtype(), x.dtype()}});
}

void add_elementwise_rows(Table& table) {
  const auto add = [&](const std::string& op, void (*run)(const Call&)) {
    add_rows(table, {.op = op,
                     .backend = Backend::cuda,
                     .name = "map",
                     .guarantee = kExacting,
                     .layouts = Layouts::strided,
                     .runs_formulas = true,
                     .efficiency = {0.5, 0.9},
                     .run = run});
  };
  for (const experimental::Operator* op : table.operators()) {
    if (op->formula) add(op->name, run_formula);
  }
  add("cast", run_cast);
}

}  // namespace stoker::cuda
