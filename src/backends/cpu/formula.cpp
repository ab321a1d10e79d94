#include "backends/cpu/formula.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/simd/machine.hpp"

namespace stoker::cpu {

using expr::Node;
using expr::Primitive;

FormulaProgram::FormulaProgram(const expr::Graph& graph, DType compute,
                               std::span<const DType> inputs, DType out,
                               std::span<const std::uint64_t> parameter_bits)
    : graph_(graph), compute_(compute), out_type_(out), parameter_bits_(parameter_bits) {
  std::ranges::copy(inputs, input_types_.begin());
  std::fill_n(slot_of_.begin(), graph.nodes.size(), -1);
  std::fill_n(uses_.begin(), graph.nodes.size(), 0);
  for (const Node& node : graph.nodes) {
    for (const int operand : std::span(node.operands).first(arity(node.primitive)))
      ++uses_[operand];
  }
  bring(static_cast<int>(graph.nodes.size()) - 1);
  emit(Instruction::write + static_cast<int>(out));
}

void FormulaProgram::run(const Source* inputs, std::byte* out, std::int64_t count,
                         bool past_cache) const {
  machine_for(compute_)(*this, inputs, out, count, past_cache);
}

void FormulaProgram::emit(int code, int first, int second) {
  const auto primitive = static_cast<Primitive>(code);
  const bool transcendental = primitive >= Primitive::exp && primitive <= Primitive::normal_cdf;
  effort_ += transcendental ? 16 : primitive == Primitive::to_bf16 ? 4 : 1;
  instructions_[length_++] = {
      static_cast<std::uint8_t>(code),
      {static_cast<std::uint8_t>(first), static_cast<std::uint8_t>(second)}};
}

void FormulaProgram::bring(int node) {
  if (in_register_ == node) return;
  auto [primitive, operands, constant] = graph_.nodes[node];
  if (slot_of_[node] >= 0 || primitive == Primitive::constant ||
      primitive == Primitive::parameter) {
    emit(Instruction::recall, park(node));
    in_register_ = node;
    return;
  }
  if (primitive == Primitive::input) {
    emit(Instruction::read + static_cast<int>(input_types_.at(operands[0])), operands[0]);
  } else {
    // The longer chain stays in the register.
    const bool commutes = primitive == Primitive::add || primitive == Primitive::mul;
    if (commutes && arity(graph_.nodes[operands[0]].primitive) == 0 &&
        arity(graph_.nodes[operands[1]].primitive) > 0) {
      std::swap(operands[0], operands[1]);
    }
    const int second = arity(primitive) > 1 ? park(operands[1]) : 0;
    const int third = arity(primitive) > 2 ? park(operands[2]) : 0;
    bring(operands[0]);
    emit(static_cast<int>(primitive), second, third);
  }
  in_register_ = node;
  // Reading an input again is cheaper than keeping it, as stores queue behind those to memory.
  if (uses_[node] > 1 && primitive != Primitive::input) park(node);
}

int FormulaProgram::park(int node) {
  const auto& [primitive, operands, constant] = graph_.nodes[node];
  const bool fixed = primitive == Primitive::constant || primitive == Primitive::parameter;
  if (!fixed && slot_of_[node] < 0) bring(node);
  if (slot_of_[node] >= 0) return slot_of_[node];

  const auto slot = static_cast<std::uint8_t>(slot_count_++);
  if (fixed) {
    constants_[constant_count_++] = {slot, primitive == Primitive::constant
                                               ? expr::bits_in(compute_, constant)
                                               : parameter_bits_[operands[0]]};
  } else {
    emit(Instruction::keep, slot);
  }
  return slot_of_[node] = slot;
}

}  // namespace stoker::cpu
