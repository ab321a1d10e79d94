#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stoker/experimental/tuning.hpp"

namespace stoker::cli {

struct ParsedCall {
  std::vector<std::optional<experimental::Outline>> inputs;
  experimental::AnyOptions options;
};

/// Reads words such as "f32:4x64", "weight=q4_0:8x64:packed" and "eps=1e-6".
ParsedCall parse_call(const experimental::Operator& op, std::span<const std::string> words);

}  // namespace stoker::cli
