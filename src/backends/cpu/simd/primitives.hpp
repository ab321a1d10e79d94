#pragma once

#include <cstdint>

#include "expr/graph.hpp"

namespace stoker::cpu {

/// Applies a primitive to arrays of float, double or std::int64_t. `out` may be an operand.
template <class T>
void apply(expr::Primitive primitive, const T* const* operands, T* out, std::int64_t count);

}  // namespace stoker::cpu
