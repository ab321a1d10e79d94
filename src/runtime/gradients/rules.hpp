// The gradient rules of the built-in operators, by family. They make calls, and so lie above the
// records that they are put in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "stoker/experimental/gradient.hpp"

namespace stoker::gradients {

using experimental::Backward;
using experimental::Forward;
using experimental::Pullback;

struct Rule {
  std::string_view op;
  Pullback (*make)(Forward&);
};
using Rules = std::vector<Rule>;

Rules movement_rules();
Rules reduction_rules();
Rules product_rules();
Rules attention_rules();
Rules convolution_rules();

/// `op`, with its rule or the reason why it has none.
experimental::Operator with_rule(experimental::Operator op);

/// The rule of every operator that has a formula.
Pullback of_formula(Forward& call);
/// `g` times the derivative of `formula` by `input`, written to `out` if that is defined. Of
/// `inputs`, only those that it reads need be. Undefined if the derivative is 0.
Tensor times_derivative(const experimental::BoundFormula& formula, std::size_t input,
                        std::span<const Tensor> inputs, const Tensor& g, const Contract& contract,
                        Tensor out = {});

// What the rules are written with.

/// Refuses a call in which that input comes of a watched tensor.
void expect_constant(const Forward& call, std::size_t input);
/// One element, broadcast.
Tensor zeros(const Device& device, DType dtype, const Dims& shape);
/// i64: 0 to `count - 1`.
Tensor counting(const Device& device, std::int64_t count);
/// A view if the strides allow it, else a copy.
Tensor reshaped(const Tensor& x, const Dims& shape);
/// For a sum of `terms`: f32 where they are halves and the input's gradient is kept in f32.
DType sum_dtype(const Backward& back, std::size_t input, DType terms);
/// The input's gradient so far, or zeros: what a kernel that adds starts from.
Tensor sum_so_far(Backward& back, std::size_t input, const Tensor& addend);

}  // namespace stoker::gradients
