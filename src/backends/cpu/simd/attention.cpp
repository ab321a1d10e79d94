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
void absorb_scores(const RunningSoftmax<T>& softmax, T* scores, std::int64_t keys) {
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
constexpr auto kAbsorb = &absorb_scores<T>;

/// Rows between the one in use and the one that is prefetched.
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
    return as<float>(hn::InterleaveLower(a, b)) +
           as<float>(hn::InterleaveUpper(hn::DFromV<decltype(a)>(), a, b));
  };
  return add_blocks(fold(as<std::uint64_t>(fold(v[0], v[1])), as<std::uint64_t>(fold(v[2], v[3]))));
}

template <int kHeads, class Stored>
HWY_INLINE void score_four_keys(const Stored* const (&keys)[4], std::int64_t width,
                                const float* queries, float* scores, std::int64_t stride) {
  Floats sums[kHeads][4];
  unrolled<kHeads, 4>([&](int head, int key) STOKER_INLINE { sums[head][key] = splat(0.0F); });
  for (std::int64_t i = 0; i < width; i += kLanes<float>) {
    unrolled<4, kHeads>([&](int key, int head) STOKER_INLINE {
      sums[head][key] =
          hn::MulAdd(load(queries + head * width + i), load_as_f32(keys[key] + i), sums[head][key]);
    });
  }
  STOKER_UNROLL
  for (int head = 0; head < kHeads; ++head) {
    hn::StoreU(sum_each(sums[head]), hn::Full128<float>(), scores + head * stride);
  }
}

template <class Stored>
void score(const CacheRows& rows, std::int64_t heads, const float* queries, float* scores,
           std::int64_t stride) {
  const auto* first = reinterpret_cast<const Stored*>(rows.data);
  for (std::int64_t key = 0; key < rows.count; key += 4) {
    const Stored* keys[4];
    for (int i = 0; i < 4; ++i) {
      keys[i] = first + std::min(key + i, rows.count - 1) * rows.stride;
      for (std::int64_t d = 0; d < rows.width; d += 64 / sizeof(Stored)) {
        hwy::Prefetch(keys[i] + kRowsAhead * rows.stride + d);
      }
    }
    for_each_tile<kHas32Registers ? 4 : 2, 1>(
        heads, [&](std::int64_t head, auto tile) STOKER_INLINE {
          score_four_keys<tile>(keys, rows.width, queries + head * rows.width,
                                scores + head * stride + key, stride);
        });
  }
}

/// For 16 columns of `count` rows.
template <int kHeads, class Stored>
HWY_INLINE void add_weighted_columns(const CacheRows& rows, const Stored* values,
                                     std::int64_t count, const float* weights, std::int64_t stride,
                                     float* out) {
  constexpr int kVectors = 16 / kLanes<float>;
  const std::int64_t width = rows.width;
  Floats sums[kHeads][kVectors];
  unrolled<kHeads, kVectors>([&](int head, int v) STOKER_INLINE {
    sums[head][v] = load(out + head * width + v * kLanes<float>);
  });
  for (std::int64_t key = 0; key < count; ++key, values += rows.stride) {
    hwy::Prefetch(values + kRowsAhead * rows.stride);
    unrolled<kHeads, kVectors>([&](int head, int v) STOKER_INLINE {
      sums[head][v] = hn::MulAdd(splat(weights[head * stride + key]),
                                 load_as_f32(values + v * kLanes<float>), sums[head][v]);
    });
  }
  unrolled<kHeads, kVectors>([&](int head, int v) STOKER_INLINE {
    store(sums[head][v], out + head * width + v * kLanes<float>);
  });
}

template <class Stored>
void add_weighted(const CacheRows& rows, std::int64_t heads, const float* scores,
                  std::int64_t stride, float* sums) {
  for (std::int64_t key = 0; key < rows.count; key += kRowsAhead) {
    const Stored* values = reinterpret_cast<const Stored*>(rows.data) + key * rows.stride;
    for_each_tile<4, 3, 1>(heads, [&](std::int64_t head, auto tile) STOKER_INLINE {
      for (std::int64_t d = 0; d < rows.width; d += 16) {
        add_weighted_columns<tile>(rows, values + d, std::min(kRowsAhead, rows.count - key),
                                   scores + head * stride + key, stride,
                                   sums + head * rows.width + d);
      }
    });
  }
}

template <class Stored>
constexpr CacheKernels kCacheKernels{score<Stored>, add_weighted<Stored>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
void absorb(const RunningSoftmax<T>& softmax, T* scores, std::int64_t keys) {
  STOKER_FOR_ACTIVE_TARGET(kAbsorb<T>)(softmax, scores, keys);
}

template void absorb(const RunningSoftmax<float>&, float*, std::int64_t);
template void absorb(const RunningSoftmax<double>&, double*, std::int64_t);

const CacheKernels& cache_kernels(DType dtype) {
  if (dtype == DType::f16) return STOKER_FOR_ACTIVE_TARGET(kCacheKernels<hwy::float16_t>);
  if (dtype == DType::bf16) return STOKER_FOR_ACTIVE_TARGET(kCacheKernels<hwy::bfloat16_t>);
  return STOKER_FOR_ACTIVE_TARGET(kCacheKernels<float>);
}

}  // namespace stoker::cpu
#endif
