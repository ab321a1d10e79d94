// Products of floats. Each result is one chain of multiply-adds along K, whichever of these kernels
// and whichever tile computes it, which is what makes the rows built on them batch-invariant.
#pragma once

#include <cstdint>
#include <type_traits>

#include "backends/cpu/matmul/panels.hpp"
#include "backends/cpu/simd/decode.hpp"

namespace stoker::cpu {

/// Two bf16 neighbours along K, which a dot-product instruction takes as one step.
using Bf16Pair = std::uint32_t;

/// Four bytes along K, likewise. The instruction takes one signed and one unsigned operand, so the
/// name is that of `a`, and `b` is the other.
enum class SignedQuad : std::uint32_t {};    // NOLINT(performance-enum-size)
enum class UnsignedQuad : std::uint32_t {};  // NOLINT(performance-enum-size)

/// Operands are float, double, or one of those.
template <class Operand>
using SumOf =
    std::conditional_t<std::is_enum_v<Operand>, std::int32_t,
                       std::conditional_t<std::is_same_v<Operand, double>, double, float>>;

inline constexpr int kProductTileRows = 6;

/// c = a * b, for matrices that are in cache. Strides count elements.
template <class Operand>
struct Product {
  std::int64_t rows;
  std::int64_t columns;  ///< A multiple of 16, and for bytes of 64.
  std::int64_t depth;

  const Operand* a;
  std::int64_t a_row_stride;
  std::int64_t a_depth_stride = 1;

  const Operand* b;
  std::int64_t b_depth_stride;
  std::int64_t b_panel_stride = kPanelColumns;  ///< From 16 columns to the next 16.

  SumOf<Operand>* c;
  std::int64_t c_row_stride;
  bool accumulate = false;  ///< The sums begin with c.

  /// If not null, they begin with this matrix instead. A column stride is 0 or 1.
  const SumOf<Operand>* start = nullptr;
  std::int64_t start_row_stride = 0;
  std::int64_t start_column_stride = 0;
};

template <class Operand>
void multiply(const Product<Operand>& product);

/// Kernels on the panels of one dtype. Their `depth` counts operands.
template <class Operand>
struct PanelKernels {
  /// The depth at which the decoded columns of a tile fill half of L1 or so.
  std::int64_t cached_depth;
  PanelDecoder<Operand> decode;
  /// Adds `a` times a strip to 64 sums, at the speed of memory. With bf16 panels and an odd depth,
  /// `a` needs a zero after its end. Null if the panels have to be decoded first.
  void (*multiply_row)(const Operand* a, Strip strip, std::int64_t depth, SumOf<Operand>* sums);
};

template <class Operand>
PanelKernels<Operand> panel_kernels(const Panels& panels);

}  // namespace stoker::cpu
