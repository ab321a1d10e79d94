#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "core/fail.hpp"

namespace stoker {

/// The items' names, joined by commas.
template <class Range>
std::string join(const Range& items) {
  std::string joined;
  for (const auto& item : items) joined += text("{}{}", joined.empty() ? "" : ", ", item);
  return joined;
}

/// The enumerator whose position in `names` holds `name`.
template <class Enum>
Enum parse_name(std::string_view kind, std::span<const std::string_view> names,
                std::string_view name) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
  }
  fail(ErrorCode::invalid_argument, "unknown {} '{}'; expected one of {}", kind, name, join(names));
}

}  // namespace stoker
