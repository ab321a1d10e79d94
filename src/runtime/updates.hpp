#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "stoker/experimental/operator.hpp"

namespace stoker {

/// The input that an output is, under `Aliasing::updates`: the first, and then those of their
/// names.
inline std::optional<std::size_t> updated_input(const experimental::Operator& op,
                                                std::size_t output) {
  if (op.aliasing != experimental::Aliasing::updates) return std::nullopt;
  if (output == 0) return 0;
  const auto named = std::ranges::find(op.inputs, op.outputs[output], &experimental::Input::name);
  if (named == op.inputs.end()) return std::nullopt;
  return named - op.inputs.begin();
}

}  // namespace stoker
