#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ops/quant/formats.hpp"
#include "stoker/experimental/call.hpp"
#include "stoker/ops/quant.hpp"

namespace stoker::ops {

/// Every format but nf4, which has no layout.
inline constexpr auto kFormats = [] {
  std::array<Format, quant::kLayouts> formats{};
  for (int i = 0; i < quant::kLayouts; ++i) formats[i] = static_cast<Format>(i);
  return formats;
}();

const quant::Layout& layout_of(Format format);
template <Format kFormat>
inline constexpr quant::Layout kLayout = quant::layout_at(static_cast<int>(kFormat));

/// What `pick.template operator()<format>()` gives. It must capture nothing.
template <class Pick>
auto for_format(Format format, Pick /*pick*/) {
  constexpr auto kAll = []<std::size_t... kIndices>(std::index_sequence<kIndices...>) {
    return std::array{+[] { return Pick().template operator()<kFormats[kIndices]>(); }...};
  };
  static constexpr auto kPicks = kAll(std::make_index_sequence<kFormats.size()>());
  return kPicks.at(static_cast<std::size_t>(format))();
}

/// The formats that the samples of `dtype` take, out of `dtypes`. A kernel's format and dtype are
/// independent, so that each format need meet only one.
std::vector<Format> formats_sampled(DType dtype, std::span<const DType> dtypes);

/// The format of `weight`, from its packing or from the option, which must agree.
std::optional<Format> format_if_any(const Tensor& weight, std::optional<Format> option);
/// The same, where there must be one.
Format format_of(const Tensor& weight, std::optional<Format> option);

/// Checks that `weight` is u8 [..., bytes] in whole blocks, and gives the weights in a row.
std::int64_t decoded_width(const Tensor& weight, Format format);

/// The operands of matmul_quant or matmul_nf4, with x's leading axes counted as rows: [m, k] by [n,
/// k].
struct QuantMatmulCall {
  explicit QuantMatmulCall(const experimental::Call& call);

  const Tensor& x;
  const Tensor& w;
  Format format;
  std::int64_t k;
  std::int64_t m;
  std::int64_t n;
};

}  // namespace stoker::ops
