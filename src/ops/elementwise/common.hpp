// What the records of elementwise operators share.
#pragma once

#include <cmath>
#include <functional>

#include "ops/elementwise.hpp"
#include "ops/kit.hpp"

namespace stoker::ops {

using experimental::BoundFormula;

/// Those of elementwise.def.
std::vector<Operator> plain_elementwise_operators();
/// affine, clamp, pow_int and its gradient, where and masked_fill.
std::vector<Operator> parametric_operators();
Operator fused_expr();

/// Stands in a formula for one of `BoundFormula::parameters`.
inline Expr given_at_launch(int number) {
  return expr::make_leaf(expr::Primitive::parameter, number);
}

/// Of the inputs that were given.
Dims broadcast_of_inputs(const Call& call);

/// The operands of one output element, for a reference.
using Elements = std::span<const Exact>;
/// Sets each element of `y` to `exact` of the inputs' elements that broadcast to it.
void for_each_element(Inputs inputs, Array& y, const std::function<Exact(Elements)>& exact);

/// Of `Exact` or `WideInteger` values.
template <class T>
T floored_remainder(T a, T b) {
  T r{};
  if constexpr (std::is_same_v<T, Exact>) {
    r = std::fmod(a, b);
  } else {
    r = a % b;
  }
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

ErrorBound four_ulps(const Signature& dtypes);
/// Or an absolute error of one epsilon.
ErrorBound sixteen_ulps(const Signature& dtypes);

/// Both signs and every magnitude, up to where exp overflows in f64.
SampleInput wide_input(DType dtype, const Dims& shape);
/// Calls on one input, with `options`. The third holds the special values, and for a half
/// type the last holds all 65,536.
Samples unary_samples(DType dtype, const experimental::AnyOptions& options = {});
/// Dense inputs of these dtypes, few and many.
Samples elementwise_benchmarks(const std::vector<DType>& inputs,
                               const experimental::AnyOptions& options = {});

}  // namespace stoker::ops
