// Rows that run on the elementwise driver.
#include <algorithm>
#include <bit>

#include "backends/vulkan/families.hpp"
#include "backends/vulkan/shader.hpp"
#include "expr/graph.hpp"
#include "ops/movement.hpp"

namespace stoker::vulkan {
namespace {

struct Mapping {
  const Tensor& out;
  std::span<const Tensor* const> inputs;  ///< All defined, and of one dtype.
  const expr::Graph* formula = nullptr;   ///< A copy or a cast if there is none.
  const ops::CacheWriteCall* write = nullptr;
  bool saturate = false;
};

/// By its bits, since GLSL has no literal for some values and rounds others to f32.
std::string print_constant(double value, DType compute) {
  if (compute == DType::i64) return text("{}l", static_cast<Index>(value));
  if (compute == DType::f64) return text("from_bits({}ul)", std::bit_cast<std::uint64_t>(value));
  return text("from_bits({}u)", std::bit_cast<std::uint32_t>(static_cast<float>(value)));
}

std::string print(const expr::Graph& graph, DType compute) {
  std::string body;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto& [primitive, operands, constant] = graph.nodes[i];
    std::string value = text("op_{}(", primitive);
    for (int n = 0; n < arity(primitive); ++n) {
      value += text("t{}{}", operands.at(n), n + 1 < arity(primitive) ? ", " : ")");
    }
    if (primitive == expr::Primitive::input) value = text("x[{}]", operands[0]);
    if (primitive == expr::Primitive::constant) value = print_constant(constant.real(), compute);
    body += text("T t{} = {}; ", i, value);
  }
  return text("{}return t{};", body, graph.nodes.size() - 1);
}

/// How many elements a thread takes at once.
Index run_length(const Mapping& mapping, const LoopNest& nest) {
  const DType from = mapping.inputs[0]->dtype();
  const DType to = mapping.out.dtype();
  const auto narrow = [](DType dtype) { return is_float(dtype) && dtype != DType::f64; };
  const bool copies = mapping.formula == nullptr && from == to;
  const Index run = copies ? static_cast<Index>(16 / size_of(to)) : 4;
  const bool possible = (copies || (narrow(from) && narrow(to))) &&
                        (mapping.write == nullptr || mapping.write->step % run == 0) &&
                        gpu::moves_in_runs(nest, mapping.out, mapping.inputs, run);
  return possible ? run : 1;
}

void dispatch_map(const Call& call, const Mapping& mapping) {
  const LoopNest nest = LoopNest::elements(mapping.out, mapping.inputs);
  const Index run = run_length(mapping, nest);
  const DType compute = accumulator_of(mapping.out.dtype());
  Shader shader(
      call, "map.comp",
      {.in_f64 = mapping.formula != nullptr && compute == DType::f64, .any_dtypes = run == 1});
  shader.define("ALIGNED", run > 1).writes("Y", mapping.out).walk(nest, run);
  std::string choice;
  for (std::size_t i = 0; i < mapping.inputs.size(); ++i) {
    shader.reads(text("X{}", i), *mapping.inputs[i]);
    choice += i + 1 < mapping.inputs.size() ? text("(i) == {0} ? X{0} : ", i) : text("X{}", i);
  }
  shader.define("INPUTS", mapping.inputs.size()).define("INPUT(i)", text("({})", choice));
  if (mapping.formula) {
    shader.define("FORMULA", print(*mapping.formula, compute));
    shader.define("INTEGERS", compute == DType::i64);
  } else {
    shader.define("CONVERTS", run > 1 && mapping.out.dtype() != mapping.inputs[0]->dtype());
    shader.integer("saturate", mapping.saturate ? 1 : 0);
  }
  if (const ops::CacheWriteCall* write = mapping.write) {
    shader.reads("POSITION", write->pos).may_report(gpu::Fault::cache_write_at);
    shader.index("position_step", write->step).index("last_position", write->last_position);
    shader.writes("WHOLE", call.output());  // The position is not known here.
  }
  shader.cover(nest.count() / run);
}

void run_formula(const Call& call) {
  const expr::Graph& graph = call.op->formula(call).formula.graph();
  dispatch_map(call, {call.output(), call.inputs.first(graph.inputs), &graph});
}

void run_copy(const Call& call) { dispatch_cast(call, call.output(), call.input(0)); }

void run_cast(const Call& call) {
  dispatch_map(call, {.out = call.output(),
                      .inputs = call.inputs,
                      .saturate = call.options<CastOptions>().saturate});
}

void run_cache_write(const Call& call) {
  const ops::CacheWriteCall write(call);
  dispatch_map(call, {.out = write.block, .inputs = call.inputs.subspan(1, 1), .write = &write});
}

}  // namespace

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
                     .efficiency = {0.3, 0.8},
                     .supports = supports,
                     .run = run});
  };
  for (const experimental::Operator* op : table.operators()) {
    if (op->formula) add(op->name, needs_f64, run_formula);
  }
  add("copy", nullptr, run_copy);
  add("cast", nullptr, run_cast);
  add("cache_write_at", nullptr, run_cache_write);
}

}  // namespace stoker::vulkan
