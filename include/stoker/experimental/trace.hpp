#pragma once

#include <span>

#include "stoker/experimental/operator.hpp"

namespace stoker::experimental {

/// An elementwise operator on symbolic inputs. `options` is its option struct, or null for the
/// defaults.
Expr trace(const Operator& op, std::span<const Expr> inputs, const void* options = nullptr);

}  // namespace stoker::experimental
