#include "backends/cpu/simd/norms.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/norms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"
#include "backends/cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

/// Short rows go through each pass in groups, since one alone is a chain of latencies.
template <class Stored, class T = Wide<Stored>>
struct Grouping {
  HWY_INLINE Grouping(Tile x, TileSize size)
      : rows(std::clamp<std::int64_t>(2048 / size.width, 1, kLanes<T>)),
        stays_in_cache(size.width * kSizeOf<Stored> <= 131072),
        lead(stays_in_cache ? std::max(rows * x.stride * kSizeOf<Stored>, kLeastLead)
                            : kLeastLead) {}

  static constexpr std::int64_t kLeastLead = 2048;

  std::int64_t rows;
  bool stays_in_cache;
  std::int64_t lead;  ///< How far ahead to fetch: the next group, unless rows are too long.
};

template <class T>
struct Sums {
  Vector<T> values;
  Vector<T> squares;
};

/// Of a row's distances from `pivot`.
template <class T, class Read>
HWY_INLINE Sums<T> sums_about(Vector<T> pivot, std::int64_t width, const Read& read) {
  const auto join = [](Sums<T> a, Sums<T> b) STOKER_INLINE {
    return Sums<T>{a.values + b.values, a.squares + b.squares};
  };
  const auto take = [&](Sums<T> sums, auto step) STOKER_INLINE {
    const Vector<T> distance = padded<T>(step, read(step) - pivot, 0);
    return Sums<T>{sums.values + distance, hn::MulAdd(distance, distance, sums.squares)};
  };
  const Sums<T> none{splat<T>(0), splat<T>(0)};
  Sums<T> sums = none;
  for (std::int64_t first = 0; first < width; first += kTileElements) {
    sums =
        join(sums, fold_row<T, 2>(first, std::min(first + kTileElements, width), none, take, join));
  }
  return sums;
}

/// Of a group of rows, each in its lane. Unless they are centred, the mean counts as 0.
template <class T>
struct Moments {
  // Spelled out, since GCC compiles an implicit one for the baseline target.
  HWY_INLINE Moments() : pivot(splat<T>(0)), mean(pivot), variance(pivot) {}

  template <class Read>
  HWY_INLINE void measure(TileSize size, bool centred, const Read& read) {
    const Vector<T> share = splat(1 / static_cast<T>(size.width));
    pivot = mean = splat<T>(0);
    for (bool again = false;; again = true) {
      const Lanes<T> pivots(pivot);
      for (std::int64_t r = 0; r < size.rows; ++r) {
        const Sums<T> sums = sums_about<T>(pivots.splat(r), size.width,
                                           [&](auto step) STOKER_INLINE { return read(r, step); });
        values[r] = sums.values;
        squares[r] = sums.squares;
      }
      variance = squares.sums() * share;
      if (!centred) return;
      // Where the mean dwarfs the spread, the variance cancels, and a second pass measures from it.
      mean = values.sums() * share;
      const auto sound = hn::And((mean + mean) * mean <= variance, hn::IsFinite(variance));
      if (again || hn::AllTrue(kTag<T>, sound)) break;
      pivot = hn::IfThenZeroElse(sound, mean);
    }
    variance -= mean * mean;
    variance = hn::IfThenZeroElse(variance < splat<T>(0), variance);
  }

  Vector<T> pivot;
  Vector<T> mean;  ///< From the pivot.
  Vector<T> variance;
  RowVectors<T> values;
  RowVectors<T> squares;
};

template <class Stored>
HWY_INLINE Vector<Wide<Stored>> as_stored(Vector<Wide<Stored>> values) {
  if constexpr (std::is_same_v<Stored, hwy::bfloat16_t>) {
    return as<float>(bf16_in_high_half(values) & splat(~0xffff));
  } else if constexpr (kIsHalf<Stored>) {
    return to_f32(from_f32<Stored>(values));
  } else {
    return values;
  }
}

template <class Stored, bool kAdds, class T>
void normalise(const NormTiles<T> tiles, TileSize size, bool past_cache) {
  const Grouping<Stored> grouping(tiles.x, size);
  const auto read = [&](std::int64_t r, auto step, std::int64_t lead) STOKER_INLINE {
    const Stored* x = tiles.x.template row<Stored>(r);
    fetch_ahead(x, step.index, lead);
    if constexpr (!kAdds) return load_wide(step, x);
    const Stored* residual = tiles.residual.template row<Stored>(r);
    fetch_ahead(residual, step.index, lead);
    return as_stored<Stored>(load_wide(step, x) + load_wide(step, residual));
  };
  Moments<T> moments;
  for (std::int64_t first = 0; first < size.rows; first += grouping.rows) {
    const std::int64_t count = std::min(grouping.rows, size.rows - first);
    moments.measure({count, size.width}, !kAdds && tiles.centred,
                    [&](std::int64_t r, auto step)
                        STOKER_INLINE { return read(first + r, step, grouping.kLeastLead); });
    const Lanes<T> pivots(moments.pivot);
    const Lanes<T> means(moments.mean);
    const Lanes<T> scales(splat<T>(1) / hn::Sqrt(moments.variance + splat(tiles.eps)));

    for (std::int64_t r = 0; r < count; ++r) {
      const auto normalised = [&, pivot = pivots.splat(r), centre = means.splat(r),
                               scale = scales.splat(r)](auto step) STOKER_INLINE {
        Vector<T> y = read(first + r, step, grouping.lead);
        if constexpr (kAdds) {
          store_narrow(step, y, tiles.sum.template row<Stored>(first + r), past_cache);
        }
        y = (kAdds ? y : y - pivot - centre) * scale;
        if (tiles.weight) y *= step.load(tiles.weight);
        if (!kAdds && tiles.bias) y += step.load(tiles.bias);
        return y;
      };
      write_row(tiles.y.template row<Stored>(first + r), size.width, past_cache, normalised);
    }
  }
}

template <class Stored, class T = Wide<Stored>>
void norm_rows(const NormTiles<T>& tiles, TileSize size, bool past_cache) {
  (tiles.residual.data ? normalise<Stored, true, T> : normalise<Stored, false, T>)(tiles, size,
                                                                                   past_cache);
}

/// Where a running maximum starts. Being finite, it turns an entry of -inf into 0 and not NaN.
template <class T>
constexpr T kLowest = std::numeric_limits<T>::lowest();

/// As `softmax_exp`, in half the instructions. The error grows with |x|, and so only where the
/// result hardly counts.
HWY_INLINE Vector<float> weights_of(Vector<float> x) {
  return hn::IfThenZeroElse(x < splat(-80.0F), exp2(x * splat(std::numbers::log2e_v<float>)));
}
HWY_INLINE Vector<double> weights_of(Vector<double> x) { return softmax_exp(x); }

/// What turns a weight, or with `logarithm` a score, into the result.
template <class T>
HWY_NOINLINE Vector<T> normaliser(Vector<T> total, bool logarithm) {
  return logarithm ? log(total) : splat<T>(1) / total;
}

/// Rows of one piece keep their weights. A longer one is measured in one pass over memory, against
/// a running maximum, and they are computed again.
template <class Stored, class T = Wide<Stored>>
void softmax_rows(Tile x, Tile y, TileSize size, bool logarithm, bool past_cache) {
  constexpr std::int64_t kPiece = 32768 / sizeof(T);
  constexpr T kHidden = -std::numeric_limits<T>::infinity();
  HWY_ALIGN T kept[kPiece];
  const std::int64_t kept_stride = (size.width + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
  const bool whole = size.width <= kPiece;
  const Grouping<Stored> grouping(x, size);
  RowVectors<T> parts;
  for (std::int64_t first = 0; first < size.rows; first += grouping.rows) {
    const std::int64_t count = std::min(grouping.rows, size.rows - first);
    Lanes<T> largest(splat(kLowest<T>));
    Vector<T> total = splat<T>(0);
    for (std::int64_t at = 0; at < size.width; at += kPiece) {
      const std::int64_t width = std::min(kPiece, size.width - at);
      for (std::int64_t r = 0; r < count; ++r) {
        const Stored* piece = x.row<Stored>(first + r) + at;
        const auto higher = [](Vector<T> a, Vector<T> b) STOKER_INLINE { return hn::Max(a, b); };
        const auto rise = [=](Vector<T> highest, auto step) STOKER_INLINE {
          return hn::Max(highest, padded(step, load_wide(step, piece), kHidden));
        };
        parts[r] = fold_row<T, 4>(0, width, largest.splat(r), rise, higher);
      }
      const Vector<T> risen = parts.maxima();
      if (at > 0) total *= weights_of(load(largest.lanes) - risen);
      largest = Lanes<T>(risen);

      // What comes next is fetched during this pass, which is all arithmetic.
      const std::int64_t lead = whole ? grouping.lead : kPiece * kSizeOf<Stored>;
      for (std::int64_t r = 0; r < count; ++r) {
        const Stored* piece = x.row<Stored>(first + r) + at;
        const Vector<T> origin = largest.splat(r);
        Vector<T> sums = splat<T>(0);
        for_each_step<T>(width, [&](auto step) STOKER_INLINE {
          fetch_ahead(piece, step.index, lead);
          const Vector<T> weights =
              weights_of(padded(step, load_wide(step, piece), kHidden) - origin);
          store(weights, kept + r * kept_stride + step.index);
          sums += weights;
        });
        parts[r] = sums;
      }
      total += parts.sums();
    }

    const Lanes<T> factors(normaliser<T>(total, logarithm));
    for (std::int64_t r = 0; r < count; ++r) {
      const Stored* row = x.row<Stored>(first + r);
      const auto result = [&, origin = largest.splat(r), factor = factors.splat(r)](auto step)
                              STOKER_INLINE {
                                if (whole && !logarithm)
                                  return load(kept + r * kept_stride + step.index) * factor;
                                fetch_ahead(row, step.index, grouping.kLeastLead);
                                const Vector<T> scores = load_wide(step, row) - origin;
                                return logarithm ? scores - factor : weights_of(scores) * factor;
                              };
      write_row(y.row<Stored>(first + r), size.width, past_cache, result);
    }
  }
}

template <class Stored, class T = Wide<Stored>>
void softmax_columns(Tile x, Tile y, TileSize size, bool logarithm, bool past_cache) {
  HWY_ALIGN T largest[kMostColumns];
  HWY_ALIGN T totals[kMostColumns];
  HWY_ALIGN T lost[kMostColumns];  // To the rounding of `totals`, which may take millions of terms.
  const std::int64_t lanes = (size.width + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
  std::fill_n(largest, lanes, kLowest<T>);
  std::fill_n(totals, lanes, 0);
  std::fill_n(lost, lanes, 0);
  for_each_tile<4, 1>(size.rows, [&](std::int64_t first, auto rows) STOKER_INLINE {
    for_each_step<T>(size.width, [&](auto step) STOKER_INLINE {
      const Vector<T> before = load(largest + step.index);
      Vector<T> highest = before;
      Vector<T> values[rows.value];
      unrolled<rows, 1>([&](int r, int) STOKER_INLINE {
        fetch_ahead(x.row<Stored>(first + r), step.index, rows * x.stride * kSizeOf<Stored>);
        values[r] = load_wide(step, x.row<Stored>(first + r));
        highest = hn::Max(highest, values[r]);
      });
      const Vector<T> fade = weights_of(before - highest);
      const Vector<T> total = load(totals + step.index) * fade;
      Vector<T> part = load(lost + step.index) * fade;
      unrolled<rows, 1>([&](int r, int) STOKER_INLINE { part += weights_of(values[r] - highest); });
      store(highest, largest + step.index);
      store(total + part, totals + step.index);
      store(part - (total + part - total), lost + step.index);
    });
  });

  for (std::int64_t i = 0; i < lanes; i += kLanes<T>)
    store(normaliser<T>(load(totals + i), logarithm), totals + i);
  for (std::int64_t r = size.rows - 1; r >= 0; --r) {  // The last rows are still in cache.
    const Stored* row = x.row<Stored>(r);
    write_row(y.row<Stored>(r), size.width, past_cache, [&](auto step) STOKER_INLINE {
      fetch_ahead(row, step.index, -x.stride * kSizeOf<Stored>);
      const Vector<T> scores = load_wide(step, row) - load(largest + step.index);
      const Vector<T> factors = load(totals + step.index);
      return logarithm ? scores - factors : weights_of(scores) * factors;
    });
  }
}

template <class Stored>
constexpr NormKernels<Wide<Stored>> kKernels{norm_rows<Stored>, softmax_rows<Stored>,
                                             softmax_columns<Stored>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
const NormKernels<T>& norm_kernels(DType stored) {
  if constexpr (std::is_same_v<T, float>) {
    if (stored == DType::f16) return STOKER_FOR_ACTIVE_TARGET(kKernels<hwy::float16_t>);
    if (stored == DType::bf16) return STOKER_FOR_ACTIVE_TARGET(kKernels<hwy::bfloat16_t>);
  }
  return STOKER_FOR_ACTIVE_TARGET(kKernels<T>);
}

template const NormKernels<float>& norm_kernels(DType);
template const NormKernels<double>& norm_kernels(DType);

}  // namespace stoker::cpu
#endif
