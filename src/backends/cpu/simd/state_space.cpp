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

/// For each step of a chunk, the sums over one channel's states.
template <class T>
struct StateSums {
  Vector<T> of_drive[kChunkSteps];  ///< q b
  Vector<T> of_decay[kChunkSteps];  ///< e a
};

/// Scans a vector of one channel's states through the chunk, and then goes back.
template <class T, bool kSelective, class Step>
HWY_INLINE void retreat_states(const ScanChunk<T>& s, std::int64_t channel, Step at,
                               Vector<T>* decays, StateSums<T>& sums) {
  using V = Vector<T>;
  const std::int64_t own = channel * s.states;
  const auto delta_at = [&](std::int64_t t) {
    return s.delta[kSelective ? t * s.channels + channel : t];
  };
  // An infinity leaves NaN in the lanes past a tail.
  const auto inside = [&](V values) STOKER_INLINE {
    if constexpr (std::is_same_v<Step, TailStep>) {
      values = hn::IfThenElseZero(hn::FirstN(kTag<T>, at.count), values);
    }
    return values;
  };
  const V a = kSelective ? at.load(s.a + own) : splat(*s.a);
  V h[kChunkSteps + 1];
  V drives[kChunkSteps];
  V state = h[0] = at.load(s.h + own);
  for (std::int64_t t = 0; t < s.steps; ++t) {
    if constexpr (kSelective) decays[t] = exp(splat(delta_at(t)) * a);
    drives[t] = splat(delta_at(t) * s.x[t * s.channels + channel]);
    h[t + 1] = state = hn::MulAdd(decays[t], state, drives[t] * at.load(s.b + t * s.states));
  }
  V q = at.load(s.q + own);
  V da = splat<T>(0);
  for (std::int64_t t = s.steps - 1; t >= 0; --t) {
    const std::int64_t row = t * s.states;
    const V g = splat(s.g[t * s.channels + channel]);
    q = inside(hn::MulAdd(g, at.load(s.c + row), q));
    at.store(hn::MulAdd(g, h[t + 1], at.load(s.dc + row)), s.dc + row);
    at.store(hn::MulAdd(q, drives[t], at.load(s.db + row)), s.db + row);
    sums.of_drive[t] = hn::MulAdd(q, at.load(s.b + row), sums.of_drive[t]);
    q = q * decays[t];
    const V e = inside(q * h[t]);
    sums.of_decay[t] = hn::MulAdd(e, a, sums.of_decay[t]);
    da = hn::MulAdd(e, splat(delta_at(t)), da);
  }
  at.store(q, s.q + own);
  at.store(da + at.load(s.da + own), s.da + own);
}

template <class T, bool kSelective>
void retreat(const ScanChunk<T>& given) {
  const ScanChunk<T> s = given;
  Vector<T> decays[kChunkSteps];
  for (std::int64_t t = 0; !kSelective && t < s.steps; ++t) {
    decays[t] = exp(splat(s.delta[t] * *s.a));
    s.ddelta[t] = 0;
  }
  std::fill_n(s.db, s.steps * s.states, T{0});
  std::fill_n(s.dc, s.steps * s.states, T{0});
  for (std::int64_t channel = 0; channel < s.channels; ++channel) {
    StateSums<T> sums;
    STOKER_UNROLL
    for (int t = 0; t < kChunkSteps; ++t) sums.of_drive[t] = sums.of_decay[t] = splat<T>(0);
    for_each_step<T>(s.states, [&](auto at) STOKER_INLINE {
      retreat_states<T, kSelective>(s, channel, at, decays, sums);
    });
    T of_drive[kChunkSteps];
    T of_decay[kChunkSteps];
    for (std::int64_t t = 0; t < kChunkSteps; t += kLanes<T>) {
      store(totals<T>(sums.of_drive + t), of_drive + t);
      store(totals<T>(sums.of_decay + t), of_decay + t);
    }
    for (std::int64_t t = 0, i = channel; t < s.steps; ++t, i += s.channels) {
      const T ddelta = s.x[i] * of_drive[t] + of_decay[t];
      s.dx[i] = s.delta[kSelective ? i : t] * of_drive[t];
      s.ddelta[kSelective ? i : t] = kSelective ? ddelta : s.ddelta[t] + ddelta;
    }
  }
}

template <class T, bool kSilu>
void through(const T* x, T* g, std::int64_t count) {
  for_each_step<T>(count, [&](auto at) STOKER_INLINE {
    Vector<T> slope = sigmoid(at.load(x));
    if constexpr (kSilu) slope = hn::MulAdd(slope * at.load(x), splat<T>(1) - slope, slope);
    at.store(at.load(g) * slope, g);
  });
}

template <class T>
T dot(const T* x, const T* y, std::int64_t count) {
  // Four chains hide the latency of a multiply-add.
  Vector<T> sums[]{splat<T>(0), splat<T>(0), splat<T>(0), splat<T>(0)};
  for (; count >= 4 * kLanes<T>; count -= 4 * kLanes<T>) {
    STOKER_UNROLL
    for (int i = 0; i < 4; ++i, x += kLanes<T>, y += kLanes<T>)
      sums[i] = hn::MulAdd(load(x), load(y), sums[i]);
  }
  Vector<T> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for_each_step<T>(count,
                   [&](auto at) STOKER_INLINE { sum = hn::MulAdd(at.load(x), at.load(y), sum); });
  return hn::ReduceSum(kTag<T>, sum);
}

template <class T>
constexpr StateSpaceKernels<T> kStateSpaceKernels{
    advance<T, true>, advance<T, false>, softplus<T>,       convolve<T>,      scale_rows<T>,
    retreat<T, true>, retreat<T, false>, through<T, false>, through<T, true>, dot<T>};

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
