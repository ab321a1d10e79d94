#include "backends/cpu/simd/gemm.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

// 6 x 2 vectors of sums leave 4 of 16 registers for operands, and 6 x 4 leave 8 of 32.
constexpr int kTileVectors = kHas32Registers ? 4 : 2;

template <class Operand>
using LaneOf = std::conditional_t<std::is_enum_v<Operand>, std::uint32_t, Operand>;

template <class Operand, class V>
HWY_INLINE Vector<SumOf<Operand>> multiply_add(V a, V b, Vector<SumOf<Operand>> sum) {
  if constexpr (std::is_enum_v<Operand>) {
    constexpr bool kSigned = std::is_same_v<Operand, SignedQuad>;
    return pinned(hn::SumOfMulQuadAccumulate(kTag<std::int32_t>, as<std::uint8_t>(kSigned ? b : a),
                                             as<std::int8_t>(kSigned ? a : b), sum));
  } else if constexpr (std::is_same_v<Operand, Bf16Pair>) {
    Vector<float> rest = splat(0.0F);
    sum = hn::ReorderWidenMulAccumulate(kTag<float>, as<hwy::bfloat16_t>(a), as<hwy::bfloat16_t>(b),
                                        sum, rest);
    return hn::RearrangeToOddPlusEven(sum, rest);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

template <int kRows, int kVectors, class Operand>
HWY_NOINLINE void multiply_tile(const Product<Operand>& p, std::int64_t row, std::int64_t column) {
  using Sum = SumOf<Operand>;
  constexpr std::int64_t kWidth = kLanes<Sum>;
  const auto* a = reinterpret_cast<const LaneOf<Operand>*>(p.a) + row * p.a_row_stride;
  const auto* b = reinterpret_cast<const LaneOf<Operand>*>(p.b) +
                  column / kPanelColumns * p.b_panel_stride + column % kPanelColumns;
  Sum* c = p.c + row * p.c_row_stride + column;
  const std::int64_t c_stride = p.c_row_stride;

  Vector<Sum> sums[kRows][kVectors];
  static constexpr Sum kZero = 0;
  const bool given = p.start != nullptr;
  const bool by_columns = given ? p.start_column_stride != 0 : p.accumulate;
  const std::int64_t start_stride = given ? p.start_row_stride : p.accumulate ? c_stride : 0;
  const Sum* start = (given ? p.start : p.accumulate ? p.c : &kZero) + row * start_stride;
  if (by_columns) {
    unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
      sums[r][v] = load(start + r * start_stride + column + v * kWidth);
    });
  } else {
    unrolled<kRows, kVectors>([&](int r, int v)
                                  STOKER_INLINE { sums[r][v] = splat(start[r * start_stride]); });
  }
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < p.depth; ++k, a += p.a_depth_stride, b += p.b_depth_stride) {
    unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
      const auto* from =
          b + v * kWidth / kPanelColumns * p.b_panel_stride + v * kWidth % kPanelColumns;
      sums[r][v] = multiply_add<Operand>(splat(a[r * p.a_row_stride]), load(from), sums[r][v]);
    });
  }
  unrolled<kRows, kVectors>(
      [&](int r, int v) STOKER_INLINE { store(sums[r][v], c + r * c_stride + v * kWidth); });
}

template <int kVectors, class Operand>
HWY_INLINE void multiply_columns(const Product<Operand>& p, std::int64_t column) {
  for_each_tile<kProductTileRows, 4, 2, 1>(p.rows, [&](std::int64_t row, auto rows) STOKER_INLINE {
    multiply_tile<rows, kVectors>(p, row, column);
  });
}

template <class Operand>
void multiply(const Product<Operand>& p) {
  constexpr std::int64_t kTileColumns = kTileVectors * kLanes<SumOf<Operand>>;
  std::int64_t column = 0;
  for (; column + kTileColumns <= p.columns; column += kTileColumns) {
    multiply_columns<kTileVectors>(p, column);
  }
  if constexpr (kTileColumns > kPanelColumns && !std::is_enum_v<Operand>) {
    for (; column < p.columns; column += kPanelColumns) {
      multiply_columns<kPanelColumns / kLanes<Operand>>(p, column);
    }
  }
}

// The units of float panels. `at` gives a vector of operands from one of their `kRows` rows.

template <class T>
struct PlainUnit {
  using Operand = T;
  static constexpr int kRows = 1;
  T values[kPanelColumns];

  HWY_INLINE Vector<T> at(int /*row*/, int column) const { return load(values + column); }
};

struct F16Unit {
  using Operand = float;
  static constexpr int kRows = 1;
  std::uint16_t values[kPanelColumns];

  HWY_INLINE Vector<float> at(int /*row*/, int column) const { return load_f16(values + column); }
};

struct Bf16Unit {
  using Operand = float;
  static constexpr int kRows = 2;
  Bf16Pair pairs[kPanelColumns];

  HWY_INLINE Vector<float> at(int row, int column) const {
    const Vector<Bf16Pair> both = load(pairs + column);
    return as<float>(row == 0 ? hn::ShiftLeft<16>(both) : both & splat(0xffff0000U));
  }
};

template <class Unit, class Operand = typename Unit::Operand>
void decode(const std::byte* panel, std::int64_t depth, Operand* rows) {
  const auto* unit = reinterpret_cast<const Unit*>(panel);
  for (std::int64_t k = 0; k < depth; k += Unit::kRows, ++unit) {
    unrolled<Unit::kRows, kPanelColumns / kLanes<Operand>>([&](int row, int v) STOKER_INLINE {
      const int column = v * kLanes<Operand>;
      store(unit->at(row, column), rows + (k + row) * kPanelColumns + column);
    });
  }
}

template <class Unit, class Operand = typename Unit::Operand>
void multiply_row(const Operand* a, Strip strip, std::int64_t depth, SumOf<Operand>* c) {
  constexpr int kWidth = kLanes<Operand>;
  constexpr int kVectors = kPanelColumns / kWidth;
  Vector<SumOf<Operand>> sums[kStripPanels][kVectors];
  unrolled<kStripPanels, kVectors>([&](int panel, int v) STOKER_INLINE {
    sums[panel][v] = load(c + panel * kPanelColumns + v * kWidth);
  });
  for (std::int64_t index = 0; index * Unit::kRows < depth; ++index, a += Unit::kRows) {
    unrolled<kStripPanels, Unit::kRows>([&](int panel, int row) STOKER_INLINE {
      const Unit* unit = strip.panel<Unit>(panel) + index;
      if (row == 0) prefetch_past(unit);
      STOKER_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[panel][v] =
            multiply_add<Operand>(splat(a[row]), unit->at(row, v * kWidth), sums[panel][v]);
      }
    });
  }
  unrolled<kStripPanels, kVectors>([&](int panel, int v) STOKER_INLINE {
    store(sums[panel][v], c + panel * kPanelColumns + v * kWidth);
  });
}

template <class Operand>
constexpr auto kMultiply = &multiply<Operand>;

template <class Unit>
constexpr PanelKernels<typename Unit::Operand> kKernelsOf{kLanes<float> < 16 ? 256 : 128,
                                                          decode<Unit>, multiply_row<Unit>};
template <class Operand>
constexpr auto kPlainKernels = kKernelsOf<PlainUnit<Operand>>;
constexpr auto kF16Kernels = kKernelsOf<F16Unit>;
constexpr auto kBf16Kernels = kKernelsOf<Bf16Unit>;

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class Operand>
void multiply(const Product<Operand>& product) {
  STOKER_FOR_ACTIVE_TARGET(kMultiply<Operand>)(product);
}

template <class Operand>
PanelKernels<Operand> panel_kernels(const Panels& panels) {
  if constexpr (std::is_same_v<Operand, float>) {
    if (panels.format()) return {kLongestBlock, block_decoder(*panels.format()), nullptr};
    if (panels.dtype() == DType::f16) return STOKER_FOR_ACTIVE_TARGET(kF16Kernels);
    if (panels.dtype() == DType::bf16) return STOKER_FOR_ACTIVE_TARGET(kBf16Kernels);
  }
  return STOKER_FOR_ACTIVE_TARGET(kPlainKernels<Operand>);
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);
template void multiply(const Product<Bf16Pair>&);
template void multiply(const Product<SignedQuad>&);
template void multiply(const Product<UnsignedQuad>&);
template PanelKernels<float> panel_kernels(const Panels&);
template PanelKernels<double> panel_kernels(const Panels&);
template PanelKernels<Bf16Pair> panel_kernels(const Panels&);

}  // namespace stoker::cpu
#endif
