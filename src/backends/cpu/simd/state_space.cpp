#include "backends/cpu/simd/state_space.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/state_space.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

/// Lane i is the total of vector i. That takes three instructions a vector, where a sum of its own
/// would take eight.
template <class T, int kCount = kLanes<T>>
HWY_INLINE Vector<T> totals(const Vector<T>* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const Vector<T> low = totals<T, kCount / 2>(vectors);
    const Vector<T> high = totals<T, kCount / 2>(vectors + kCount / 2);
    return hn::ConcatEven(kTag<T>, high, low) + hn::ConcatOdd(kTag<T>, high, low);
  }
}

/// Lanes run along the states, so h is used as it lies in the caller's tensor.
template <class T, bool kSelective>
void advance(const ScanStep<T>& given) {
  using V = Vector<T>;
  const ScanStep<T> s = given;  // Vector stores may alias anything, and so would force reloads.
  const V head_decay = kSelective ? splat<T>(0) : exp(splat(*s.delta * *s.a));
  for (std::int64_t first = 0; first < s.channels; first += kLanes<T>) {
    const std::int64_t count = std::min(kLanes<T>, s.channels - first);
    V sums[kLanes<T>];
    for (std::int64_t i = count; i < kLanes<T>; ++i) sums[i] = splat<T>(0);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t channel = first + i;
      const V delta = splat(s.delta[kSelective ? channel : 0]);
      const V drive = delta * splat(s.x[channel]);
      T* h = s.h + channel * s.states;
      V sum = splat<T>(0);
      for_each_step<T>(s.states, [&](auto at) STOKER_INLINE {
        V decay = head_decay;
        if constexpr (kSelective) decay = exp(delta * at.load(s.a + channel * s.states));
        at.store(hn::MulAdd(decay, at.load(h), drive * at.load(s.b)), h);
        // Loaded again, since an infinite drive leaves NaN in the lanes past a tail.
        sum = hn::MulAdd(at.load(h), at.load(s.c), sum);
      });
      sums[i] = sum;
    }
    hn::StoreN(totals<T>(sums), kTag<T>, s.y + first, count);
  }
}

template <class T>
void softplus(const T* x, T* y, std::int64_t count) {
  for_each_step<T>(count, [&](auto at) STOKER_INLINE {
    const Vector<T> value = at.load(x);
    at.store(hn::ZeroIfNegative(value) + log1p(exp(hn::Neg(hn::Abs(value)))), y);
  });
}

template <class T>
void convolve(const Convolution<T>& given) {
  const Convolution<T> c = given;
  for_each_step<T>(c.count, [&](auto at) STOKER_INLINE {
    Vector<T> sum = c.across_channels ? at.load(c.bias) : splat(*c.bias);
    for (std::int64_t k = 0; k < c.taps; ++k) {
      const Vector<T> w = c.across_channels ? at.load(c.w + k * c.count) : splat(c.w[k]);
      sum = hn::MulAdd(w, at.load(c.z[k]), sum);
    }
    at.store(c.silu ? sum / (splat<T>(1) + exp(hn::Neg(sum))) : sum, c.y);
  });
}

template <class T>
void scale_rows(T* x, std::int64_t rows, std::int64_t width, const T* scales,
                std::int64_t scale_stride) {
  for (std::int64_t row = 0; row < rows; ++row, x += width) {
    const Vector<T> scale = splat(scales[row * scale_stride]);
    for (std::int64_t i = 0; i < width; i += kLanes<T>) store(load(x + i) * scale, x + i);
  }
}

template <class T>
constexpr StateSpaceKernels<T> kStateSpaceKernels{advance<T, true>, advance<T, false>, softplus<T>,
                                                  convolve<T>, scale_rows<T>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
const StateSpaceKernels<T>& state_space_kernels() {
  return STOKER_FOR_ACTIVE_TARGET(kStateSpaceKernels<T>);
}

template const StateSpaceKernels<float>& state_space_kernels();
template const StateSpaceKernels<double>& state_space_kernels();

}  // namespace stoker::cpu
#endif
