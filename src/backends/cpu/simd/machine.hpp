#pragma once

#include "backends/cpu/formula.hpp"

namespace stoker::cpu {

/// What runs a `FormulaProgram`.
using Machine = void (*)(const FormulaProgram& program, const FormulaProgram::Source* inputs,
                         std::byte* out, std::int64_t count, bool past_cache);

Machine machine_for(DType compute);

}  // namespace stoker::cpu
