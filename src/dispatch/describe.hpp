#pragma once

#include <string>

#include "stoker/experimental/operator.hpp"

namespace stoker {

/// Those that differ from the defaults, as in "eps=1e-06, dims=[0, 1]". `options` may be null.
std::string describe_options(const experimental::Operator& op, const void* options);

/// All that a row's speed depends on, but the device and the values, on one line. Profiles store
/// it as their key, so its form must never change.
std::string describe_call(const experimental::Call& call);

}  // namespace stoker
