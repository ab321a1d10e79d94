// Formulas run on a machine whose one register is a block of several vectors. An instruction's
// dispatch is shared by the whole block, and cheap steps never touch memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "expr/graph.hpp"
#include "stoker/dtype.hpp"

namespace stoker::cpu {

struct Instruction {
  /// The primitives have their own numbers. Each takes its first operand from the register and the
  /// others from slots, and leaves its result in the register.
  static constexpr int kRecall = static_cast<int>(expr::Primitive::to_bf16) + 1;
  static constexpr int kKeep = kRecall + 1;
  static constexpr int kSquare = kKeep + 1;
  /// Plus a dtype's number: reads an input, and writes the output.
  static constexpr int kRead = kSquare + 1;
  static constexpr int kWrite = kRead + static_cast<int>(DType::boolean) + 1;
  /// Plus a primitive from `add` to `maximum` whose slots hold constants, which it loads once.
  static constexpr int kUniform = kWrite + static_cast<int>(DType::boolean) + 1;

  std::uint8_t code;
  std::array<std::uint8_t, 2> operands;  ///< Slots, or the number of an input.
};

/// A formula as instructions, with a slot for each value that must wait.
class FormulaProgram {
 public:
  /// The dtypes are those that the operands lie in. Each must be `compute`, a narrower type of its
  /// kind, u8 or bool.
  FormulaProgram(const expr::Graph& graph, DType compute, std::span<const DType> inputs, DType out,
                 std::span<const std::uint64_t> parameter_bits = {});

  /// A dense array, or one element that stands for all.
  struct Source {
    const std::byte* data;
    bool repeats;
  };

  /// `out` is dense, and may be one of the inputs. See `writes_past_cache`.
  void run(const Source* inputs, std::byte* out, std::int64_t count, bool past_cache = false) const;

  struct Constant {
    std::uint8_t slot;
    std::uint64_t bits;
  };

  [[nodiscard]] std::span<const Instruction> instructions() const {
    return std::span(instructions_).first(length_);
  }
  [[nodiscard]] std::span<const Constant> constants() const {
    return std::span(constants_).first(constant_count_);
  }
  [[nodiscard]] std::span<const DType> input_types() const {
    return std::span(input_types_).first(graph_.inputs);
  }
  [[nodiscard]] DType out_type() const { return out_type_; }
  /// Roughly, the vector instructions for each vector of elements.
  [[nodiscard]] std::int64_t effort() const { return effort_; }
  [[nodiscard]] std::size_t slots() const { return slot_count_; }

 private:
  static constexpr std::size_t kMaxNodes = expr::Graph::kMaxNodes;

  [[nodiscard]] bool is_fixed(int node) const;
  void emit(int code, int first = 0, int second = 0);
  /// Emits what leaves a node's value in the register.
  void bring(int node);
  void compute(const expr::Node& step);
  /// Likewise in a slot, which it returns.
  int park(int node);

  const expr::Graph& graph_;
  DType compute_;
  DType out_type_;
  std::span<const std::uint64_t> parameter_bits_;
  std::array<DType, Formula::kMaxInputs> input_types_;
  /// A node takes at most a recall or a read, its own instruction and a keep.
  std::array<Instruction, 3 * kMaxNodes + 2> instructions_;
  std::array<Constant, kMaxNodes> constants_;
  std::array<std::int16_t, kMaxNodes> slot_of_;
  std::array<std::int16_t, kMaxNodes> uses_;
  std::size_t length_ = 0;
  std::size_t constant_count_ = 0;
  std::size_t slot_count_ = 0;
  std::int64_t effort_ = 0;
  int in_register_ = -1;
};

}  // namespace stoker::cpu
