// What backends use to fill the table.
#pragma once

#include <functional>

#include "stoker/experimental/table.hpp"

namespace stoker {

/// Meets every contract.
inline constexpr experimental::Guarantee kExacting{.precision = Precision::strict,
                                                   .batch_invariant = true};

/// Adds `row` under each of its operator's signatures that `takes` accepts, or under all. Each
/// claims the operator's error limit, and `rounds_activations` only if `row` does.
void add_rows(experimental::Table& table, const experimental::Kernel& row,
              const std::function<bool(const experimental::Signature&)>& takes = {});

/// Whether a row with these layouts can use `operand` where it lies.
bool fits(experimental::Layouts layouts, const Tensor& operand);

}  // namespace stoker
