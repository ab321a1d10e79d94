#include "stoker/format.hpp"

#include <array>

#include "core/names.hpp"
#include "ops/quant.hpp"

namespace stoker {
namespace {

constexpr auto kNames = [] {
  std::array<std::string_view, quant::kLayouts + 1> names{};
  for (int i = 0; i < quant::kLayouts; ++i) names[i] = quant::layout_at(i).name;
  names.back() = "nf4";
  return names;
}();
static_assert(static_cast<int>(Format::nf4) == quant::kLayouts);

}  // namespace

const quant::Layout& ops::layout_of(Format format) {
  static constexpr auto kTable = []<int... kIndices>(std::integer_sequence<int, kIndices...>) {
    return std::array{quant::layout_at(kIndices)...};
  }(std::make_integer_sequence<int, quant::kLayouts>());
  return kTable.at(static_cast<std::size_t>(format));
}

BlockSize block_size(Format format) {
  if (format == Format::nf4) return {.weights = 2, .bytes = 1};
  const quant::Layout& layout = ops::layout_of(format);
  return {layout.weights, layout.bytes};
}

std::string_view to_string(Format format) { return kNames.at(static_cast<std::size_t>(format)); }

Format parse_format(std::string_view name) { return parse_name<Format>("format", kNames, name); }

}  // namespace stoker
