#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/expr.hpp"
#include "stoker/scalar.hpp"

namespace stoker::expr {

/// The scalar steps that each backend implements. Every elementwise operator is made of these.
/// Each rounds once and is never contracted with another, so fusing them changes no bit. They keep
/// IEEE's special values and, unless noted, are within 4 ULP.
enum class Primitive : std::uint8_t {
  input,
  parameter,  ///< A constant that comes with the launch, so that one kernel serves every value.
  constant,
  // On integers too, which wrap.
  add,
  sub,
  mul,
  fma,  ///< a * b + c, rounded once.
  neg,
  abs,
  relu,  ///< NaN and -0 pass.
  less,  ///< 1 or 0, as are the next two.
  less_equal,
  equal,
  select,   ///< The second operand where the first is not 0, else the third.
  minimum,  ///< NaN if either operand is, as is `maximum`.
  maximum,
  remainder,  ///< With the divisor's sign. An integer divisor of 0 is an error.
  // On floats alone.
  div,
  sqrt,
  rsqrt,
  floor,
  ceil,
  round,  ///< Ties to even.
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  pow,         ///< Within 8 ULP.
  sigmoid,     ///< Within 8 ULP, or 0 in place of a subnormal.
  normal_cdf,  ///< Such that x times it is within 16 ULP or one epsilon. 0 at -inf.
  // On f32 alone: the nearest value of a half type.
  to_f16,
  to_bf16,
};

std::string_view to_string(Primitive primitive);

constexpr int arity(Primitive primitive) {
  using enum Primitive;
  if (primitive <= constant) return 0;
  if (primitive == fma || primitive == select) return 3;
  if (primitive == neg || primitive == abs || primitive == relu) return 1;
  return primitive <= div || primitive == pow ? 2 : 1;
}

/// Of those that are defined on `compute`.
constexpr Primitive last_primitive(DType compute) {
  if (compute == DType::f32) return Primitive::to_bf16;
  return compute == DType::f64 ? Primitive::normal_cdf : Primitive::remainder;
}

struct Node {
  Primitive primitive = Primitive::constant;
  std::array<int, 3> operands = {};  ///< Earlier nodes. For an input or a parameter: its number.
  Scalar constant = {};
};

/// The partial derivative of a formula by one input.
struct Derivative {
  Formula formula;  ///< Undefined if it is 0 everywhere.
  /// The inputs of the original that it takes, in order. If there is room for another, the last
  /// is the gradient of the result, which it multiplies.
  std::vector<std::size_t> reads;
};

/// A formula as a list in which no step appears twice. The last node is the result.
struct Graph {
  static constexpr std::size_t kMaxNodes = 256;

  [[nodiscard]] bool uses(Primitive primitive) const;

  /// A function body that is both CUDA C++ and GLSL, printed on first use. It computes in `T`,
  /// which is `compute`: f32, f64, i32 or i64. It reads the inputs as `x[i]` and the parameters as
  /// `p[i]`, calls each primitive as `op_<name>`, and makes floats with `from_bits`. Equal graphs
  /// have equal text.
  [[nodiscard]] const std::string& source(DType compute) const;
  /// Worked out on first use. It has the same parameters.
  [[nodiscard]] const Derivative& derivative(std::size_t input) const;

  std::size_t inputs = 0;
  std::vector<Node> nodes;

 private:
  struct Printed {
    std::once_flag once;
    std::string source;
  };
  mutable std::array<Printed, 4> printed_;
  mutable std::mutex differentiating_;
  mutable std::vector<std::optional<Derivative>> derivatives_;
};

/// The bits of a constant or a parameter in a type that formulas compute in.
std::uint64_t bits_in(DType compute, const Scalar& value);

/// A traced value: the root of a tree whose branches may be shared.
struct Term {
  Primitive primitive = Primitive::constant;
  std::vector<Expr> operands = {};
  Scalar constant = {};  ///< For an input or a parameter: its number.
  std::size_t depth = 1;
};

Expr make_term(Primitive primitive, std::vector<Expr> operands);
Expr make_leaf(Primitive primitive, const Scalar& constant);

/// As in `traced(Primitive::exp, x)`.
template <class... Operands>
Expr traced(Primitive primitive, const Operands&... operands) {
  return make_term(primitive, {Expr(operands)...});
}

/// Each node's value on other inputs. Parameters become constants, if their values are given.
std::vector<Expr> node_values(const Graph& graph, std::span<const Expr> inputs,
                              std::span<const Scalar> parameters = {});
/// The last of those.
Expr substitute(const Graph& graph, std::span<const Expr> inputs,
                std::span<const Scalar> parameters = {});

}  // namespace stoker::expr
