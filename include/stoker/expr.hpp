#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "stoker/contract.hpp"
#include "stoker/tensor.hpp"

namespace stoker {

namespace expr {
struct Term;
struct Graph;
}  // namespace expr

/// A symbolic scalar. Arithmetic and the elementwise operators on it record a formula. It has no
/// truth value: a comparison gives 1 or 0, for `where` to choose by.
class Expr {
 public:
  Expr(double constant);
  explicit Expr(std::shared_ptr<const expr::Term> term) : term_(std::move(term)) {}

  [[nodiscard]] const expr::Term& term() const { return *term_; }

 private:
  std::shared_ptr<const expr::Term> term_;
};

Expr operator-(const Expr& x);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);

/// A traced scalar function. Called on tensors of one float dtype, it runs as a single pass over
/// their broadcast, and rounds only the result.
class Formula {
 public:
  static constexpr std::size_t kMaxInputs = 8;

  Formula() = default;
  /// Calls `function` once, with `inputs` symbolic arguments.
  Formula(std::size_t inputs, const std::function<Expr(std::span<const Expr>)>& function);
  /// From nested calls on x0, x1, ... and numbers: "mul(silu(x0), add(x1, 0.5))".
  static Formula parse(std::string_view source);

  template <class... Tensors>
  Tensor operator()(const Tensors&... inputs) const {
    return apply(std::array<Tensor, sizeof...(inputs)>{inputs...});
  }
  [[nodiscard]] Tensor apply(std::span<const Tensor> inputs, const Contract& contract = {}) const;
  void apply_into(const Tensor& out, std::span<const Tensor> inputs,
                  const Contract& contract = {}) const;

  [[nodiscard]] bool defined() const { return graph_ != nullptr; }
  [[nodiscard]] const expr::Graph& graph() const;

  /// Whether one is a copy of the other.
  friend bool operator==(const Formula&, const Formula&) = default;

 private:
  std::shared_ptr<const expr::Graph> graph_;
};

/// The text that it was parsed from, or else a summary.
std::string to_string(const Formula& formula);

namespace detail {

/// Adds one argument at a time until `function` accepts them.
template <class Function, std::size_t... kIndex>
Formula trace(Function& function, std::index_sequence<kIndex...> /*arguments*/) {
  constexpr std::size_t kCount = sizeof...(kIndex);
  if constexpr (std::is_invocable_v<Function&, decltype(void(kIndex), std::declval<Expr>())...>) {
    return {kCount, [&](std::span<const Expr> x) -> Expr { return function(x[kIndex]...); }};
  } else {
    static_assert(kCount < Formula::kMaxInputs, "fuse takes a function of 1 to 8 scalars");
    return trace(function, std::make_index_sequence<kCount + 1>{});
  }
}

}  // namespace detail

/// Traces a scalar function: `fuse([](auto a, auto b) { return silu(a) * b; })(gate, up)`.
template <class Function>
Formula fuse(Function function) {
  return detail::trace(function, std::make_index_sequence<1>{});
}

}  // namespace stoker
