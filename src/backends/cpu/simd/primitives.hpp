#pragma once

#include <cstdint>

#include "expr/graph.hpp"

namespace stoker::cpu {

/// A primitive over arrays of float, double, std::int32_t or std::int64_t. `out` may be an operand.
template <class T>
using ArrayFunction = void (*)(const T* const* operands, T* out, std::int64_t count);

template <class T>
ArrayFunction<T> array_function(expr::Primitive primitive);

template <class T>
void apply(expr::Primitive primitive, const T* const* operands, T* out, std::int64_t count) {
  array_function<T>(primitive)(operands, out, count);
}

}  // namespace stoker::cpu
