#pragma once

#include "backends/cpu/formula.hpp"

namespace stoker::cpu {

/// What runs a `FormulaProgram`.
using Machine = void (*)(const FormulaProgram& program, const FormulaProgram::Source* inputs,
                         std::byte* out, std::int64_t count, bool past_cache);

Machine machine_for(DType compute);

/// to[i] = table[from[i]]. `to` may be `from`.
void look_up(const std::uint16_t* table, const std::uint16_t* from, std::uint16_t* to,
             std::int64_t count, bool past_cache);

}  // namespace stoker::cpu
