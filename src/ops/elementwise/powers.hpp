// What pow_int shares with its gradient.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/elementwise/common.hpp"

namespace stoker::ops {

/// Formulas of an integer power of their last input, one of which suits each exponent.
class IntegerPowers {
 public:
  using Function = Expr (*)(std::span<const Expr> inputs, const Expr& power, const Expr& exponent);

  IntegerPowers(std::size_t inputs, Function function);

  [[nodiscard]] BoundFormula of(std::int64_t exponent) const;

 private:
  std::vector<Formula> products_;
  Formula one_power_;
  Formula two_powers_;
};

/// The option `n`, checked.
std::int64_t exponent_of(const Call& call);

Operator pow_int_backward();

}  // namespace stoker::ops
