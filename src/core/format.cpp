#include "stoker/format.hpp"

#include <algorithm>
#include <array>

#include "core/names.hpp"

namespace stoker {
namespace {

constexpr std::array kKnown{Format::q4_0, Format::q8_0, Format::q4_k, Format::q6_k};
constexpr auto kNames = std::to_array<std::string_view>({"q4_0", "q8_0", "q4_k", "q6_k"});
constexpr auto kSizes = std::to_array<BlockSize>({{32, 18}, {32, 34}, {256, 144}, {256, 210}});

std::size_t position_of(Format format) {
  const auto* found = std::ranges::find(kKnown, format);
  if (found == kKnown.end()) fail(ErrorCode::unsupported, "this format has no kernels");
  return found - kKnown.begin();
}

}  // namespace

BlockSize block_size(Format format) { return kSizes.at(position_of(format)); }

std::string_view to_string(Format format) { return kNames.at(position_of(format)); }

Format parse_format(std::string_view name) {
  return kKnown.at(parse_name<std::size_t>("format", kNames, name));
}

}  // namespace stoker
