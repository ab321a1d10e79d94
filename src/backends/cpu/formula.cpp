#include "backends/cpu/formula.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/simd/machine.hpp"

namespace stoker::cpu {

using expr::Node;
using expr::Primitive;

namespace {

bool is_square(const Node& step) {
  return step.primitive == Primitive::mul && step.operands[0] == step.operands[1];
}

int effort_of(Primitive primitive) {
  using enum Primitive;
  if (primitive == exp || primitive == sigmoid || primitive == normal_cdf) return 16;
  if (primitive > exp && primitive <= pow) return 32;
  return primitive == to_bf16 ? 6 : 1;
}

}  // namespace

FormulaProgram::FormulaProgram(const expr::Graph& graph, DType compute,
                               std::span<const DType> inputs, DType out,
                               std::span<const std::uint64_t> parameter_bits)
    : graph_(graph), compute_(compute), out_type_(out), parameter_bits_(parameter_bits) {
  std::ranges::copy(inputs, input_types_.begin());
  std::fill_n(slot_of_.begin(), graph.nodes.size(), -1);
  std::fill_n(uses_.begin(), graph.nodes.size(), 0);
  for (const Node& node : graph.nodes) {
    const int count = is_square(node) ? 1 : arity(node.primitive);
    for (const int operand : std::span(node.operands).first(count)) ++uses_[operand];
  }
  bring(static_cast<int>(graph.nodes.size()) - 1);
  emit(Instruction::kWrite + static_cast<int>(out));
}

void FormulaProgram::run(const Source* inputs, std::byte* out, std::int64_t count,
                         bool past_cache) const {
  machine_for(compute_)(*this, inputs, out, count, past_cache);
}

void FormulaProgram::emit(int code, int first, int second) {
  effort_ += effort_of(static_cast<Primitive>(code));
  instructions_[length_++] = {
      static_cast<std::uint8_t>(code),
      {static_cast<std::uint8_t>(first), static_cast<std::uint8_t>(second)}};
}

bool FormulaProgram::is_fixed(int node) const {
  const Primitive primitive = graph_.nodes[node].primitive;
  return primitive == Primitive::constant || primitive == Primitive::parameter;
}

void FormulaProgram::bring(int node) {
  if (in_register_ == node) return;
  const Node& step = graph_.nodes[node];
  if (slot_of_[node] >= 0 || is_fixed(node)) {
    emit(Instruction::kRecall, park(node));
  } else if (step.primitive == Primitive::input) {
    // As often as needed, since keeping it would queue stores behind those to memory.
    emit(Instruction::kRead + static_cast<int>(input_types_.at(step.operands[0])),
         step.operands[0]);
  } else {
    compute(step);
    in_register_ = node;
    if (uses_[node] > 1) park(node);
  }
  in_register_ = node;
}

void FormulaProgram::compute(const Node& step) {
  const Primitive primitive = step.primitive;
  auto [a, b, c] = step.operands;
  if (is_square(step)) {
    bring(a);
    emit(Instruction::kSquare);
    return;
  }
  // The longer chain stays in the register, and a constant in its slot.
  const auto length = [&](int node) {
    return is_fixed(node) ? -1 : arity(graph_.nodes[node].primitive);
  };
  const bool commutes = primitive == Primitive::add || primitive == Primitive::mul;
  if (commutes && length(a) <= 0 && length(b) > length(a)) std::swap(a, b);
  if (arity(primitive) < 3) c = b;
  const bool has_slots = arity(primitive) > 1;
  const int second = has_slots ? park(b) : 0;
  const int third = has_slots ? park(c) : 0;
  bring(a);
  const bool uniform = has_slots && is_fixed(b) && is_fixed(c) && primitive <= Primitive::maximum;
  emit((uniform ? Instruction::kUniform : 0) + static_cast<int>(primitive), second, third);
}

int FormulaProgram::park(int node) {
  if (!is_fixed(node) && slot_of_[node] < 0) bring(node);
  if (slot_of_[node] >= 0) return slot_of_[node];

  const auto slot = static_cast<std::uint8_t>(slot_count_++);
  if (is_fixed(node)) {
    const auto& [primitive, operands, constant] = graph_.nodes[node];
    constants_[constant_count_++] = {slot, primitive == Primitive::constant
                                               ? expr::bits_in(compute_, constant)
                                               : parameter_bits_[operands[0]]};
  } else {
    emit(Instruction::kKeep, slot);
  }
  return slot_of_[node] = slot;
}

}  // namespace stoker::cpu
