#include "backends/cpu/simd/gemv.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemv.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using Floats = Vector<float>;

/// Short rows, like those of a cache, are prefetched some rows ahead.
constexpr std::int64_t kShortRow = 256;
constexpr std::int64_t kRowsAhead = 16;

/// The sum of a vector's 128-bit blocks.
template <class V>
HWY_INLINE hn::Vec128<float> add_blocks(V v) {
  if constexpr (sizeof(V) == 16) {
    return v;
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return add_blocks(hn::LowerHalf(half, v) + hn::UpperHalf(half, v));
  }
}

/// The sum of each vector's lanes.
HWY_INLINE hn::Vec128<float> sum_each(const Floats (&v)[4]) {
  const auto fold = [](auto a, auto b) STOKER_INLINE {
    const hn::DFromV<decltype(a)> tag;
    return as<float>(hn::InterleaveLower(tag, a, b)) + as<float>(hn::InterleaveUpper(tag, a, b));
  };
  return add_blocks(fold(as<std::uint64_t>(fold(v[0], v[1])), as<std::uint64_t>(fold(v[2], v[3]))));
}

template <int kInputs, class Stored>
HWY_INLINE void dot_four_rows(const Stored* const (&rows)[4], std::int64_t width, const float* x,
                              float* y, std::int64_t y_stride) {
  Floats sums[kInputs][4];
  unrolled<kInputs, 4>([&](int input, int row) STOKER_INLINE { sums[input][row] = splat(0.0F); });
  for (std::int64_t i = 0; i < width; i += kLanes<float>) {
    unrolled<4, kInputs>([&](int row, int input) STOKER_INLINE {
      sums[input][row] =
          hn::MulAdd(load(x + input * width + i), load_as_f32(rows[row] + i), sums[input][row]);
    });
  }
  STOKER_UNROLL
  for (int input = 0; input < kInputs; ++input) {
    hn::StoreU(sum_each(sums[input]), hn::Full128<float>(), y + input * y_stride);
  }
}

template <class Stored>
void dot_rows(const StoredRows& matrix, std::int64_t inputs, const float* x, float* y,
              std::int64_t y_stride) {
  // The hardware follows long rows by itself.
  const std::int64_t prefetched = matrix.width <= kShortRow ? matrix.width : 0;
  for (std::int64_t first = 0; first < matrix.count; first += 4) {
    const Stored* rows[4];
    for (int i = 0; i < 4; ++i) {
      rows[i] = reinterpret_cast<const Stored*>(matrix.data) +
                std::min(first + i, matrix.count - 1) * matrix.stride;
      for (std::int64_t column = 0; column < prefetched; column += 64 / sizeof(Stored)) {
        hwy::Prefetch(rows[i] + kRowsAhead * matrix.stride + column);
      }
    }
    for_each_tile<kHas32Registers ? 4 : 2, 1>(
        inputs, [&](std::int64_t input, auto tile) STOKER_INLINE {
          dot_four_rows<tile>(rows, matrix.width, x + input * matrix.width,
                              y + input * y_stride + first, y_stride);
        });
  }
}

/// For 16 columns of `count` rows.
template <int kInputs, class Stored>
HWY_INLINE void add_columns(const StoredRows& matrix, const Stored* values, std::int64_t count,
                            const float* x, std::int64_t x_stride, float* y) {
  constexpr int kVectors = 16 / kLanes<float>;
  const std::int64_t width = matrix.width;
  Floats sums[kInputs][kVectors];
  unrolled<kInputs, kVectors>([&](int input, int v) STOKER_INLINE {
    sums[input][v] = load(y + input * width + v * kLanes<float>);
  });
  for (std::int64_t row = 0; row < count; ++row, values += matrix.stride) {
    hwy::Prefetch(values + (width <= kShortRow ? kRowsAhead * matrix.stride : 128));
    unrolled<kInputs, kVectors>([&](int input, int v) STOKER_INLINE {
      sums[input][v] = hn::MulAdd(splat(x[input * x_stride + row]),
                                  load_as_f32(values + v * kLanes<float>), sums[input][v]);
    });
  }
  unrolled<kInputs, kVectors>([&](int input, int v) STOKER_INLINE {
    store(sums[input][v], y + input * width + v * kLanes<float>);
  });
}

template <class Stored>
void sum_rows(const StoredRows& matrix, std::int64_t inputs, const float* x, std::int64_t x_stride,
              float* y) {
  // Long rows are separate streams, which may all fall in one cache set.
  const std::int64_t at_once = matrix.width <= kShortRow ? kRowsAhead : 4;
  for (std::int64_t first = 0; first < matrix.count; first += at_once) {
    const Stored* values = reinterpret_cast<const Stored*>(matrix.data) + first * matrix.stride;
    for_each_tile<4, 3, 1>(inputs, [&](std::int64_t input, auto tile) STOKER_INLINE {
      for (std::int64_t column = 0; column < matrix.width; column += 16) {
        add_columns<tile>(matrix, values + column, std::min(at_once, matrix.count - first),
                          x + input * x_stride + first, x_stride,
                          y + input * matrix.width + column);
      }
    });
  }
}

template <class Stored>
constexpr GemvKernels kKernels{dot_rows<Stored>, sum_rows<Stored>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

const GemvKernels& gemv_kernels(DType dtype) {
  if (dtype == DType::f16) return STOKER_FOR_ACTIVE_TARGET(kKernels<hwy::float16_t>);
  if (dtype == DType::bf16) return STOKER_FOR_ACTIVE_TARGET(kKernels<hwy::bfloat16_t>);
  return STOKER_FOR_ACTIVE_TARGET(kKernels<float>);
}

}  // namespace stoker::cpu
#endif
