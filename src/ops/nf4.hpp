// What the operators that take NF4 share.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>

#include "stoker/experimental/operator.hpp"

namespace stoker::ops {

/// How the codes of a call of quantize, dequantize, embedding or matmul_nf4 are scaled.
struct Nf4Scales {
  explicit Nf4Scales(const experimental::Call& call);

  /// Whether each `run` weights of a row share a scale, as the fast kernels need.
  [[nodiscard]] bool in_runs_of(std::int64_t run) const {
    return width == 0 || block_size % run == 0;
  }
  /// The logarithm of `block_size`, or -1 if that is no power of two.
  [[nodiscard]] int block_shift() const {
    const auto size = static_cast<std::uint64_t>(block_size);
    return std::has_single_bit(size) ? std::countr_zero(size) : -1;
  }

  const Tensor& absmax;    ///< Undefined while quantize's outputs are.
  std::int64_t width = 0;  ///< The weights in a row.
  std::int64_t block_size = 0;
  bool low_first = false;
};

/// Checks the inputs and options that only NF4 takes, for a call in `format` or in none.
void check_nf4_operands(const experimental::Call& call, std::optional<Format> format);

/// Random codes [rows, width / 2] and their scales.
std::array<experimental::SampleInput, 2> nf4_inputs(std::int64_t rows, std::int64_t width,
                                                    std::int64_t block_size);

/// The weights, by the format's definition.
experimental::Array decode_nf4(const experimental::Array& codes, const experimental::Array& absmax,
                               bool low_first);

/// Of either output of quantize: its error as a share of what is allowed.
double judge_nf4(const experimental::Array& x, std::int64_t block_size, bool low_first,
                 const experimental::Array& actual);

}  // namespace stoker::ops
