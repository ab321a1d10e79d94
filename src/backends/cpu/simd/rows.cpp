#include "backends/cpu/simd/rows.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr T kLowest = -std::numeric_limits<T>::infinity();

/// Adds up `term(step)`. Partial sums of 32 vectors keep the error of a long row small, and their
/// chains of additions overlap.
template <class T, class Term>
HWY_INLINE T add_up(std::int64_t count, const Term& term) {
  constexpr std::int64_t kPart = 32 * kLanes<T>;
  Vector<T> total = splat<T>(0);
  for (std::int64_t first = 0; first < count; first += kPart) {
    Vector<T> part = splat<T>(0);
    for_each_step<T>(std::min(kPart, count - first), [&](auto step) {
      step.index += first;
      part += term(step);
    });
    total += part;
  }
  return hn::ReduceSum(kTag<T>, total);
}

template <class T>
T sum(const T* x, std::int64_t count, T centre) {
  return add_up<T>(count, [=](auto step) { return step.load(x, centre) - splat(centre); });
}

template <class T>
T maximum(const T* x, std::int64_t count) {
  Vector<T> largest = splat(kLowest<T>);
  auto seen_nan = hn::MaskFalse(kTag<T>);
  for_each_step<T>(count, [&](auto step) {
    const Vector<T> values = step.load(x, kLowest<T>);
    largest = hn::Max(largest, values);
    seen_nan = hn::Or(seen_nan, hn::IsNaN(values));
  });
  return hn::AllFalse(kTag<T>, seen_nan) ? hn::ReduceMax(kTag<T>, largest)
                                         : std::numeric_limits<T>::quiet_NaN();
}

template <class T>
void normalize(const T* x, T* y, std::int64_t count, T centre, T scale, const T* weight,
               const T* bias) {
  for_each_step<T>(count, [=](auto step) {
    Vector<T> values = (step.load(x) - splat(centre)) * splat(scale);
    if (weight) values *= step.load(weight);
    if (bias) values += step.load(bias);
    step.store(values, y);
  });
}

template <class T>
T exponentiate(const T* x, T* y, std::int64_t count, T maximum) {
  return add_up<T>(count, [=](auto step) {
    const Vector<T> values = softmax_exp(step.load(x, kLowest<T>) - splat(maximum));
    step.store(values, y);
    return values;
  });
}

template <class T>
void rotate_halves(const T* x, T* y, std::int64_t count, const T* cos, const T* sin) {
  const std::int64_t half = count / 2;
  for_each_step<T>(half, [=](auto step) {
    const Vector<T> low = step.load(x);
    const Vector<T> high = step.load(x + half);
    step.store(hn::NegMulAdd(high, step.load(sin), low * step.load(cos)), y);
    step.store(hn::MulAdd(low, step.load(sin + half), high * step.load(cos + half)), y + half);
  });
}

template <class T>
void rotate_pairs(const T* x, T* y, std::int64_t count, const T* cos, const T* sin) {
  for_each_step<T>(count, [=](auto step) {
    const Vector<T> values = step.load(x);
    const Vector<T> partners = hn::Reverse2(kTag<T>, values);
    const Vector<T> turned = hn::OddEven(partners, hn::Neg(partners));
    step.store(hn::MulAdd(turned, step.load(sin), values * step.load(cos)), y);
  });
}

template <class T>
constexpr RowKernels<T> kKernels{sum<T>,          maximum<T>,       normalize<T>,
                                 exponentiate<T>, rotate_halves<T>, rotate_pairs<T>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
const RowKernels<T>& row_kernels() {
  return STOKER_FOR_ACTIVE_TARGET(kKernels<T>);
}

template const RowKernels<float>& row_kernels();
template const RowKernels<double>& row_kernels();

}  // namespace stoker::cpu
#endif
