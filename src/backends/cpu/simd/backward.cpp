#include "backends/cpu/simd/backward.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/backward.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"
#include "backends/cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

/// How far ahead a pass over memory fetches, in bytes.
constexpr std::int64_t kLead = 2048;

template <class Step, class T>
HWY_INLINE Vector<T> load_fetching(Step step, const T* array, std::int64_t lead = kLead) {
  fetch_ahead(array, step.index, lead);
  return step.load(array);
}

template <class Step, class T>
HWY_INLINE Vector<T> load_lines(Step step, const T* values, std::int64_t stride) {
  return stride == 0 ? splat(*values) : step.load(values);
}

/// The sums of the `kCount` vectors that `terms(step, add)` passes to `add`. They go by blocks, so
/// that their error hardly grows with the width.
template <class T, std::size_t kCount, class Terms>
HWY_INLINE std::array<T, kCount> sums_of(std::int64_t width, const Terms& terms) {
  std::array<double, kCount> totals{};
  for (std::int64_t first = 0; first < width; first += kTileElements) {
    Vector<T> sums[kCount];
    for (Vector<T>& sum : sums) sum = splat<T>(0);
    for_each_step<T>(std::min(kTileElements, width - first), [&](auto step) STOKER_INLINE {
      step.index += first;
      terms(step, [&](std::size_t which, Vector<T> term)
                      STOKER_INLINE { sums[which] += padded<T>(step, term, 0); });
    });
    for (std::size_t i = 0; i < kCount; ++i) totals[i] += hn::ReduceSum(kTag<T>, sums[i]);
  }
  std::array<T, kCount> rounded;
  for (std::size_t i = 0; i < kCount; ++i) rounded[i] = static_cast<T>(totals[i]);
  return rounded;
}

/// At least `least`. It may pass over NaN.
template <class T>
HWY_NOINLINE T largest_of(const T* x, std::int64_t count, T least) {
  const auto higher = [](Vector<T> a, Vector<T> b) STOKER_INLINE { return hn::Max(a, b); };
  const auto rise = [=](Vector<T> highest, auto step) STOKER_INLINE {
    return hn::Max(highest, padded(step, load_fetching(step, x), least));
  };
  return hn::ReduceMax(kTag<T>, fold_row<T, 4>(0, count, splat(least), rise, higher));
}

template <class T>
T cross_entropy(const LossRow<T>& given, bool past_cache) {
  const LossRow<T> row = given;
  // Starting from a finite number turns an entry of -inf into 0 and not NaN.
  const T largest = largest_of(row.logits, row.classes, std::numeric_limits<T>::lowest());
  const T score = row.logits[row.target] - largest;
  // The next row is fetched during this pass, which is all arithmetic.
  const std::int64_t lead = std::max(row.classes * kSizeOf<T>, kLead);
  const auto [total] = sums_of<T, 1>(row.classes, [&](auto step, const auto& add) STOKER_INLINE {
    const Vector<T> weights = softmax_exp(load_fetching(step, row.logits, lead) - splat(largest));
    if (row.dlogits) step.store(weights, row.weights);
    add(0, weights);
  });
  if (row.dlogits) {
    row.weights[row.target] -= total;
    const Vector<T> factor = splat(row.scale / total);
    write_row(row.dlogits, row.classes, past_cache,
              [&](auto step) STOKER_INLINE { return step.load(row.weights) * factor; });
  }
  return std::log(total) - score;
}

template <class T>
void norm(const NormRow<T>& given, bool past_cache) {
  const NormRow<T> row = given;
  const T share = 1 / static_cast<T>(row.width);
  // Measuring from the first element keeps the mean's digits when it dwarfs the spread.
  const Vector<T> pivot = splat<T>(row.centred ? row.x[0] : 0);
  Vector<T> mean = splat<T>(0);
  if (row.centred) {
    mean = splat(share * sums_of<T, 1>(row.width, [&](auto step, const auto& add) STOKER_INLINE {
                   add(0, load_fetching(step, row.x) - pivot);
                 })[0]);
  }
  const auto weighted = [&](auto step, Vector<T> g)
                            STOKER_INLINE { return row.weight ? g * step.load(row.weight) : g; };
  const auto [squares, products, sum] =
      sums_of<T, 3>(row.width, [&](auto step, const auto& add) STOKER_INLINE {
        const Vector<T> distance = load_fetching(step, row.x) - pivot - mean;
        const Vector<T> u = weighted(step, load_fetching(step, row.g));
        add(0, distance * distance);
        add(1, u * distance);
        add(2, u);
      });

  const T r = 1 / std::sqrt(squares * share + row.eps);
  const Vector<T> slope = splat(products * share * r);
  const Vector<T> shift = splat<T>(row.centred ? sum * share : 0);
  const std::int64_t lead = std::clamp<std::int64_t>(row.width * kSizeOf<T>, 2 * kLead, 65536);
  write_row(row.dx, row.width, past_cache, [&](auto step) STOKER_INLINE {
    const Vector<T> g = load_fetching(step, row.g, lead);
    const Vector<T> z = (load_fetching(step, row.x, lead) - pivot - mean) * splat(r);
    if (row.dweight) step.store(hn::MulAdd(g, z, step.load(row.dweight)), row.dweight);
    if (row.dbias) step.store(g + step.load(row.dbias), row.dbias);
    const Vector<T> dx = hn::NegMulAdd(z, slope, weighted(step, g) - shift) * splat(r);
    return row.residual ? dx + load_fetching(step, row.residual) : dx;
  });
}

template <class T>
void adamw(T* p, const T* g, T* m, T* v, std::int64_t count, const AdamWFactors<T>& given) {
  const AdamWFactors<T> by = given;
  for_each_step<T>(count, [&](auto step) STOKER_INLINE {
    const Vector<T> gradient = load_fetching(step, g) * splat(by.grad_scale);
    const Vector<T> mean =
        hn::MulAdd(load_fetching(step, m), splat(by.beta1), gradient * splat(by.rest1));
    const Vector<T> squares =
        hn::MulAdd(load_fetching(step, v), splat(by.beta2), gradient * splat(by.rest2) * gradient);
    const Vector<T> spread = hn::MulAdd(hn::Sqrt(squares), splat(by.root_scale), splat(by.eps));
    const Vector<T> decayed = load_fetching(step, p) * splat(by.decay);
    step.store(mean, m);
    step.store(squares, v);
    step.store(hn::NegMulAdd(mean / spread, splat(by.step_size), decayed), p);
  });
}

template <class T>
void add_products(const T* g, const T* y, PerLine<T> sums, T* lost, std::int64_t count) {
  const auto terms = [=](auto step) STOKER_INLINE {
    return y ? load_fetching(step, g) * load_fetching(step, y) : load_fetching(step, g);
  };
  if (sums.step == 0) {
    *sums.values += sums_of<T, 1>(
        count, [&](auto step, const auto& add) STOKER_INLINE { add(0, terms(step)); })[0];
    return;
  }
  for_each_step<T>(count, [&](auto step) STOKER_INLINE {
    const Vector<T> before = step.load(sums.values);
    const Vector<T> term = terms(step) + step.load(lost);
    const Vector<T> after = before + term;
    step.store(after, sums.values);
    step.store(hn::IfThenElseZero(hn::IsFinite(after), term - (after - before)), lost);
  });
}

template <class T>
void softmax(const T* g, const T* y, PerLine<T> sums, T* dx, std::int64_t count, bool logarithm,
             bool past_cache) {
  write_row(dx, count, past_cache, [=](auto step) STOKER_INLINE {
    const Vector<T> sum = load_lines(step, sums.values, sums.step);
    const Vector<T> gradient = load_fetching(step, g);
    const Vector<T> output = load_fetching(step, y);
    return logarithm ? hn::NegMulAdd(exp(output), sum, gradient) : output * (gradient - sum);
  });
}

/// 1 where x ties, NaN where it is NaN, and else 0.
template <class T>
HWY_INLINE Vector<T> tie_with(Vector<T> largest, Vector<T> x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenElseZero(x == largest, splat<T>(1)));
}

template <class T>
void find_ties(const T* x, PerLine<T> largest, T* ties, std::int64_t count) {
  if (largest.step == 0) {
    const T risen = largest_of(x, count, *largest.values);
    const auto [found] = sums_of<T, 1>(count, [&](auto step, const auto& add) STOKER_INLINE {
      add(0, tie_with<T>(splat(risen), step.load(x)));
    });
    *ties = (risen == *largest.values ? *ties : *ties * 0) + found;
    *largest.values = risen;
    return;
  }
  for_each_step<T>(count, [&](auto step) STOKER_INLINE {
    const Vector<T> values = load_fetching(step, x);
    const Vector<T> before = step.load(largest.values);
    const Vector<T> risen = hn::IfThenElse(values > before, values, before);
    step.store(risen, largest.values);
    step.store(hn::MulAdd(step.load(ties), tie_with<T>(risen, before), tie_with<T>(risen, values)),
               ties);
  });
}

template <class T>
void share_out(const T* x, PerLine<T> largest, const T* shares, const T* ties, T* dx,
               std::int64_t count, bool past_cache) {
  write_row(dx, count, past_cache, [=](auto step) STOKER_INLINE {
    const auto ties_here = load_fetching(step, x) == load_lines(step, largest.values, largest.step);
    return hn::IfThenElseZero(hn::Or(ties_here, hn::IsNaN(load_lines(step, ties, largest.step))),
                              load_lines(step, shares, largest.step));
  });
}

template <class T>
constexpr BackwardKernels<T> kKernels{cross_entropy<T>, norm<T>,      adamw<T>,    add_products<T>,
                                      softmax<T>,       find_ties<T>, share_out<T>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
const BackwardKernels<T>& backward_kernels() {
  return STOKER_FOR_ACTIVE_TARGET(kKernels<T>);
}

template const BackwardKernels<float>& backward_kernels();
template const BackwardKernels<double>& backward_kernels();

}  // namespace stoker::cpu
#endif
