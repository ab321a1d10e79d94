#include "stoker/format.hpp"

#include <array>

#include "core/names.hpp"

namespace stoker {
namespace {

constexpr auto kNames = std::to_array<std::string_view>({"q4_0", "q8_0", "q4_k", "q6_k"});
constexpr auto kSizes = std::to_array<BlockSize>({{32, 18}, {32, 34}, {256, 144}, {256, 210}});

}  // namespace

BlockSize block_size(Format format) { return kSizes.at(static_cast<std::size_t>(format)); }

std::string_view to_string(Format format) { return kNames.at(static_cast<std::size_t>(format)); }

Format parse_format(std::string_view name) { return parse_name<Format>("format", kNames, name); }

}  // namespace stoker
