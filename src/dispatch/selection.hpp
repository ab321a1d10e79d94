// The contract filters rows, and the profile or the cost model ranks those that are left.
#pragma once

#include <span>
#include <vector>

#include "stoker/experimental/table.hpp"

namespace stoker {

/// Why a row cannot serve a call that has its key, or null if it can.
experimental::Decline decline(const experimental::Kernel& row, const experimental::Call& call,
                              bool capturing);

using Rows = std::span<const experimental::Kernel* const>;

/// The cheapest first, and the earlier of two that tie. None has been asked whether it declines.
std::vector<experimental::Bid> by_cost(Rows rows, const experimental::Call& call);
/// The cheapest that takes the call. If none does, the error says why each declined.
const experimental::Kernel& cheapest(Rows rows, const experimental::Call& call, bool capturing);
/// What the profile names, or else the cheapest.
experimental::Choice choose(Rows rows, const experimental::Call& call, bool capturing);

}  // namespace stoker
