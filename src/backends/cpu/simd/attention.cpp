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
    for (std::int64_t row = 0; row < rows; ++row)
      store(load(values + row * stride) * decay, values + row * stride);
  }
}

template <int kKeys, class T>
HWY_INLINE void score_keys(const T* query, const T* keys, std::int64_t key_stride,
                           std::int64_t depth, T* scores) {
  Vector<T> sums[kKeys];
  STOKER_UNROLL
  for (int key = 0; key < kKeys; ++key) sums[key] = load(query) * load(keys + key * key_stride);
  for (std::int64_t i = kLanes<T>; i < depth; i += kLanes<T>) {
    STOKER_UNROLL
    for (int key = 0; key < kKeys; ++key) {
      sums[key] = hn::MulAdd(load(query + i), load(keys + key * key_stride + i), sums[key]);
    }
  }
  STOKER_UNROLL
  for (int key = 0; key < kKeys; ++key) scores[key] = hn::ReduceSum(kTag<T>, sums[key]);
}

template <class T>
void score(const T* query, const T* keys, std::int64_t key_stride, std::int64_t count,
           std::int64_t depth, T* scores) {
  std::int64_t key = 0;
  for (; key + 8 <= count; key += 8)
    score_keys<8>(query, keys + key * key_stride, key_stride, depth, scores + key);
  for (; key < count; ++key)
    score_keys<1>(query, keys + key * key_stride, key_stride, depth, scores + key);
}

template <class T>
constexpr AttentionKernels<T> kKernels{absorb<T>, score<T>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
const AttentionKernels<T>& attention_kernels() {
  return STOKER_FOR_ACTIVE_TARGET(kKernels<T>);
}

template const AttentionKernels<float>& attention_kernels();
template const AttentionKernels<double>& attention_kernels();

}  // namespace stoker::cpu
#endif
