#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ops/quant/blocks.hpp"
#include "stoker/experimental/call.hpp"
#include "stoker/ops/quant.hpp"

namespace stoker::ops {

inline constexpr std::array kFormats{Format::q4_0, Format::q8_0, Format::q4_k, Format::q6_k};

/// Calls `function.template operator()<Block>()` with the format's block type.
template <class Function>
decltype(auto) with_block(Format format, Function&& function) {
  switch (format) {
    case Format::q4_0: return function.template operator()<quant::Q4_0>();
    case Format::q8_0: return function.template operator()<quant::Q8_0>();
    case Format::q4_k: return function.template operator()<quant::Q4K>();
    default: return function.template operator()<quant::Q6K>();
  }
}

/// The format of `weight`, from its packing or from the option, which must agree.
std::optional<Format> format_if_any(const Tensor& weight, std::optional<Format> option);
/// The same, where there must be one.
Format format_of(const Tensor& weight, std::optional<Format> option);

/// Checks that `weight` is u8 [..., bytes] in whole blocks, and gives the weights in a row.
std::int64_t decoded_width(const Tensor& weight, Format format);

/// The operands of matmul_quant, with x's leading axes counted as rows: [m, k] by [n, k].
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
