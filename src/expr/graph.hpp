#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/expr.hpp"

namespace stoker::expr {

/// The scalar steps that each backend implements. Every elementwise operator is made of these.
/// Integers need only those from `input` to `select`, and wrap.
enum class Primitive : std::uint8_t {
  input,
  constant,
  add,
  sub,
  mul,
  neg,
  less,    ///< 1 or 0.
  select,  ///< The second operand where the first is not 0, else the third.
  div,
  abs,
  exp,
  log1p,
  tanh,
  erfc,
};

std::string_view to_string(Primitive primitive);
int arity(Primitive primitive);

struct Node {
  Primitive primitive = Primitive::constant;
  std::array<int, 3> operands = {};  ///< Earlier nodes. For an input: its number.
  double constant = 0;
};

/// A formula as a list in which no step appears twice. The last node is the result.
struct Graph {
  static constexpr std::size_t kMaxNodes = 256;

  std::size_t inputs = 0;
  std::vector<Node> nodes;
  /// The nodes as statements in C syntax on a type `T`, with inputs x0, x1, ... and each primitive
  /// as the function `op_<name>`. Equal graphs have equal text.
  std::string source;
};

/// A traced value: the root of a tree whose branches may be shared.
struct Term {
  Primitive primitive = Primitive::constant;
  std::vector<Expr> operands = {};
  double constant = 0;  ///< For an input: its number.
  std::size_t depth = 1;
};

Expr make_term(Primitive primitive, std::vector<Expr> operands);

}  // namespace stoker::expr

/// What formulas are written in, besides arithmetic.
namespace stoker::primitive {

Expr less(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& chosen, const Expr& otherwise);
Expr abs(const Expr& x);
Expr exp(const Expr& x);
Expr log1p(const Expr& x);
Expr tanh(const Expr& x);
Expr erfc(const Expr& x);

}  // namespace stoker::primitive
