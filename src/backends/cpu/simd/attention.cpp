#include "backends/cpu/simd/attention.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void absorb(const RunningSoftmax<T>& softmax, T* scores, std::int64_t keys) {
  using V = Vector<T>;
  const V hidden = splat(-std::numeric_limits<T>::infinity());
  const std::int64_t stride = softmax.stride;
  const std::int64_t rows = softmax.value_depth;
  for (std::int64_t column = 0; column < softmax.columns; column += kLanes<T>) {
    T* score = scores + column;
    const V before = load(softmax.maximum + column);
    // Two chains hide the latency of the comparison.
    V even = before;
    V odd = load(score + (keys - 1) * stride);
    for (std::int64_t key = 0; key + 1 < keys; key += 2) {
      even = hn::Max(even, load(score + key * stride));
      odd = hn::Max(odd, load(score + (key + 1) * stride));
    }
    const V maximum = hn::Max(even, odd);
    store(maximum, softmax.maximum + column);

    // With nothing visible yet, -inf less -inf would be NaN.
    const V origin = hn::IfThenZeroElse(maximum == hidden, maximum);
    const V decay = hn::IfThenElse(before == hidden, splat<T>(1), softmax_exp(before - origin));
    V total = splat<T>(0);
    for (std::int64_t key = 0; key < keys; ++key) {
      const V weight = softmax_exp(load(score + key * stride) - origin);
      store(weight, score + key * stride);
      total += weight;
    }
    store(hn::MulAdd(load(softmax.total + column), decay, total), softmax.total + column);
    T* values = softmax.values + column;
    for (std::int64_t row = 0; row < rows; ++row) {
      store(load(values + row * stride) * decay, values + row * stride);
    }
  }
}

template <class T>
void differentiate_softmax(T* scores, T* gradients, std::int64_t keys, std::int64_t columns,
                           std::int64_t stride) {
  using V = Vector<T>;
  const V hidden = splat(-std::numeric_limits<T>::infinity());
  const V negative_zero = splat<T>(-0.0);
  const std::int64_t end = keys * stride;
  for (std::int64_t column = 0; column < columns; column += kLanes<T>) {
    V maximum = hidden;
    for (std::int64_t at = column; at < end; at += stride) {
      maximum = hn::Max(maximum, load(scores + at));
    }
    V total = splat<T>(0);
    V weighted = splat<T>(0);
    for (std::int64_t at = column; at < end; at += stride) {
      const V score = load(scores + at);
      const auto is_hidden = score == hidden;
      const V weight = softmax_exp(score - maximum);
      total += hn::IfThenZeroElse(is_hidden, weight);
      weighted += hn::IfThenZeroElse(is_hidden, weight * load(gradients + at));
      store(hn::IfThenElse(is_hidden, hidden, weight), scores + at);
    }
    const V share = splat<T>(1) / total;
    const V mean = weighted / total;
    for (std::int64_t at = column; at < end; at += stride) {
      const auto is_hidden = load(scores + at) == hidden;
      const V weight = load(scores + at) * share;
      const V gradient = weight * (load(gradients + at) - mean);
      store(hn::IfThenElse(is_hidden, negative_zero, weight), scores + at);
      store(hn::IfThenElse(is_hidden, negative_zero, gradient), gradients + at);
    }
  }
}

void scale_rows(float* x, std::int64_t rows, std::int64_t columns, std::int64_t stride,
                float scale) {
  for (std::int64_t row = 0; row < rows; ++row, x += stride) {
    for (std::int64_t i = 0; i < columns; i += kLanes<float>)
      store(load(x + i) * splat(scale), x + i);
  }
}

void pair_rows(const float* x, std::int64_t rows, std::int64_t columns, std::int64_t stride,
               std::uint32_t* pairs) {
  for (std::int64_t row = 0; row < rows; row += 2, x += 2 * stride, pairs += stride) {
    const bool whole = row + 1 < rows;
    const auto kept = splat(whole ? 0xffff0000U : 0U);
    for_each_step<float>(columns, [=](auto step) STOKER_INLINE {
      const auto even = as<std::uint32_t>(step.load(x)) + splat(0x8000U);
      const auto odd = as<std::uint32_t>(step.load(whole ? x + stride : x)) + splat(0x8000U);
      step.store(hn::OrAnd(hn::ShiftRight<16>(even), odd, kept), pairs);
    });
  }
}

/// Four rows of a cache. Those past its end repeat the last.
template <class Stored>
struct FourRows {
  HWY_INLINE FourRows(const CacheRows& cache, std::int64_t first) {
    STOKER_UNROLL
    for (int i = 0; i < 4; ++i) {
      const std::int64_t token = std::min(first + i, cache.count - 1);
      rows[i] = reinterpret_cast<const Stored*>(cache.tokens[token]);
      ahead[i] = reinterpret_cast<const Stored*>(cache.tokens[token + cache.ahead]);
    }
  }

  /// It prefetches as it goes, which spreads the requests out.
  template <class Step>
  [[nodiscard]] HWY_INLINE Floats read(int row, Step step) const {
    hwy::Prefetch(ahead[row] + (offset + step.index));
    return to_f32(step.load_narrow(rows[row] + offset));
  }

  const Stored* rows[4];
  const Stored* ahead[4];
  std::int64_t offset = 0;  ///< Of the key head.
};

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

/// Calls `body(four, first, head, tile)` on each four tokens and each tile of query heads, in the
/// order in which the cache lies.
template <class Stored, class Body>
HWY_INLINE void for_each_block(CacheRows cache, const Body& body) {
  for (std::int64_t first = 0; first < cache.count; first += 4) {
    FourRows<Stored> four(cache, first);
    for (std::int64_t kv_head = 0; kv_head < cache.heads;
         ++kv_head, four.offset += cache.head_stride) {
      const auto on_tile = [&](std::int64_t head, auto tile) STOKER_INLINE {
        body(four, first, kv_head * cache.group + head, tile);
      };
      if constexpr (kHas32Registers) {
        for_each_tile<4, 2, 1>(cache.group, on_tile);
      } else {
        for_each_tile<2, 1>(cache.group, on_tile);
      }
    }
  }
}

template <class Stored>
void score(const CacheRows& keys, const float* queries, float* scores, std::int64_t stride) {
  const std::int64_t width = keys.width;
  for_each_block<Stored>(keys, [&](const FourRows<Stored>& four, std::int64_t first,
                                   std::int64_t head, auto tile) STOKER_INLINE {
    Floats sums[tile][4];
    unrolled<tile, 4>([&](int h, int row) STOKER_INLINE { sums[h][row] = splat(0.0F); });
    for_each_step<float>(width, [&](auto step) STOKER_INLINE {
      const Floats key[4]{four.read(0, step), four.read(1, step), four.read(2, step),
                          four.read(3, step)};
      unrolled<tile, 4>([&](int h, int row) STOKER_INLINE {
        sums[h][row] = hn::MulAdd(step.load(queries + (head + h) * width), key[row], sums[h][row]);
      });
    });
    unrolled<tile, 1>([&](int h, int) STOKER_INLINE {
      hn::StoreU(sum_each(sums[h]), hn::Full128<float>(), scores + (head + h) * stride + first);
    });
  });
}

template <class Stored>
void sum(const CacheRows& values, const float* weights, std::int64_t stride, float* sums) {
  const std::int64_t width = values.width;
  std::fill_n(sums, values.heads * values.group * width, 0.0F);
  for_each_block<Stored>(values, [&](const FourRows<Stored>& four, std::int64_t first,
                                     std::int64_t head, auto tile) STOKER_INLINE {
    Floats factors[tile][4];
    unrolled<tile, 4>([&](int h, int row) STOKER_INLINE {
      factors[h][row] = splat(weights[(head + h) * stride + first + row]);
    });
    for_each_step<float>(width, [&](auto step) STOKER_INLINE {
      const Floats value[4]{four.read(0, step), four.read(1, step), four.read(2, step),
                            four.read(3, step)};
      unrolled<tile, 1>([&](int h, int) STOKER_INLINE {
        Floats total = step.load(sums + (head + h) * width);
        STOKER_UNROLL
        for (int row = 0; row < 4; ++row) total = hn::MulAdd(factors[h][row], value[row], total);
        step.store(total, sums + (head + h) * width);
      });
    });
  });
}

template <class T>
constexpr auto kAbsorb = &absorb<T>;
template <class T>
constexpr auto kDifferentiateSoftmax = &differentiate_softmax<T>;
constexpr auto kScaleRows = &scale_rows;
constexpr auto kPairRows = &pair_rows;
template <class Stored>
constexpr CacheKernels kCacheKernels{score<Stored>, sum<Stored>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
void absorb(const RunningSoftmax<T>& softmax, T* scores, std::int64_t keys) {
  STOKER_FOR_ACTIVE_TARGET(kAbsorb<T>)(softmax, scores, keys);
}

template <class T>
void differentiate_softmax(T* scores, T* gradients, std::int64_t keys, std::int64_t columns,
                           std::int64_t stride) {
  STOKER_FOR_ACTIVE_TARGET(kDifferentiateSoftmax<T>)(scores, gradients, keys, columns, stride);
}

void scale_rows(float* x, std::int64_t rows, std::int64_t columns, std::int64_t stride,
                float scale) {
  STOKER_FOR_ACTIVE_TARGET(kScaleRows)(x, rows, columns, stride, scale);
}

void pair_rows(const float* x, std::int64_t rows, std::int64_t columns, std::int64_t stride,
               std::uint32_t* pairs) {
  STOKER_FOR_ACTIVE_TARGET(kPairRows)(x, rows, columns, stride, pairs);
}

const CacheKernels& cache_kernels(DType dtype) {
  if (dtype == DType::f16) return STOKER_FOR_ACTIVE_TARGET(kCacheKernels<hwy::float16_t>);
  if (dtype == DType::bf16) return STOKER_FOR_ACTIVE_TARGET(kCacheKernels<hwy::bfloat16_t>);
  return STOKER_FOR_ACTIVE_TARGET(kCacheKernels<float>);
}

template void absorb(const RunningSoftmax<float>&, float*, std::int64_t);
template void absorb(const RunningSoftmax<double>&, double*, std::int64_t);
template void differentiate_softmax(float*, float*, std::int64_t, std::int64_t, std::int64_t);
template void differentiate_softmax(double*, double*, std::int64_t, std::int64_t, std::int64_t);

}  // namespace stoker::cpu
#endif
