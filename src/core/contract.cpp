#include "stoker/contract.hpp"

#include <array>

#include "core/names.hpp"

namespace stoker {
namespace {

constexpr auto kNames = std::to_array<std::string_view>({"strict", "standard", "fast"});

}  // namespace

std::string_view to_string(Precision precision) {
  return kNames.at(static_cast<std::size_t>(precision));
}

Precision parse_precision(std::string_view name) {
  return parse_name<Precision>("precision", kNames, name);
}

}  // namespace stoker
