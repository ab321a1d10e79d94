#pragma once

#include "backends/cpu/formula.hpp"
#include "stoker/experimental/call.hpp"

namespace stoker::cpu {

/// Runs a program over a call's first inputs, broadcast to its output, whatever their strides.
void map_tensors(const experimental::Call& call, const FormulaProgram& program);

}  // namespace stoker::cpu
