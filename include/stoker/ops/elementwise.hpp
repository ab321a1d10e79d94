#pragma once

#include "stoker/contract.hpp"
#include "stoker/expr.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

// Binary operators broadcast as NumPy does. `out` may be exactly one of the inputs.
#define STOKER_UNARY(name, ...)                                                        \
  Tensor name(const Tensor& x, const Contract& contract = {});                         \
  void name##_into(const Tensor& out, const Tensor& x, const Contract& contract = {}); \
  Expr name(const Expr& x);
#define STOKER_BINARY(name, a, b, ...)                                          \
  Tensor name(const Tensor& a, const Tensor& b, const Contract& contract = {}); \
  void name##_into(const Tensor& out, const Tensor& a, const Tensor& b,         \
                   const Contract& contract = {});                              \
  Expr name(const Expr& a, const Expr& b);
#include "stoker/ops/elementwise.def"
#undef STOKER_UNARY
#undef STOKER_BINARY

}  // namespace stoker
