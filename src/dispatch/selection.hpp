// The contract filters rows, and the cost model ranks those that are left.
#pragma once

#include "stoker/experimental/kernel.hpp"

namespace stoker {

/// Why a row cannot serve a call that has its key, or null if it can.
experimental::Decline decline(const experimental::Kernel& row, const experimental::Call& call,
                              bool capturing);

/// Includes the dense copies that the row needs. Under `batch_invariant` it only ranks.
double estimate_seconds(const experimental::Kernel& row, const experimental::Call& call);

}  // namespace stoker
