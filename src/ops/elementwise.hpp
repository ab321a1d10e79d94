#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "expr/graph.hpp"
#include "stoker/experimental/operator.hpp"

namespace stoker::ops {

/// The options of fused_expr.
struct FusedOptions {
  Formula expr;
  /// Set by the planner, whose operands may all be masks.
  std::optional<DType> compute = {};
  /// Set by a tape, whose derivatives keep the parameters of their formulas.
  std::array<Scalar, 2> parameters = {};
};

/// What the map drivers run: any call of an operator that has a formula.
struct MapCall {
  explicit MapCall(const experimental::Call& call);

  /// The dtype to read or write an operand as: a float, an integer or bool. In f32 or f64 a u8
  /// reads as its value, and in any type a bool as 0 or 1. Integers are written wrapped, and a bool
  /// output gets a result that is 0 or 1.
  [[nodiscard]] DType type_of(const Tensor& operand) const;

  experimental::BoundFormula bound;
  const expr::Graph& graph;
  /// Those that the graph has, all defined, and broadcast to the output.
  std::span<const Tensor* const> inputs;
  const Tensor& out;
  DType compute;                                     ///< f32, f64, i32 or i64.
  std::array<std::uint64_t, 2> parameter_bits = {};  ///< In `compute`.
  bool fused;  ///< It is a fused_expr, and not a single operator.
};

/// The formula of a cast that is one, from f32, a half or bool to another of the first two kinds.
/// Else null.
const Formula* cast_formula(DType from, DType to);

/// For references.
experimental::Exact exact_result(const Formula& formula,
                                 std::span<const experimental::Exact> inputs);

}  // namespace stoker::ops
