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
constexpr auto kAbsorb = &absorb<T>;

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

}  // namespace stoker::cpu
#endif
