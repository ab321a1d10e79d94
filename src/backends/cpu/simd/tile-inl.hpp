// Passes over the rows of a `Tile`, which may hold halves. Included once for each target.
#if defined(STOKER_CPU_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_TILE_INL
#undef STOKER_CPU_TILE_INL
#else
#define STOKER_CPU_TILE_INL
#endif

#include "backends/cpu/simd/vector-inl.hpp"
#include "backends/cpu/tile.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

template <class Stored>
inline constexpr std::int64_t kSizeOf = sizeof(Stored);
template <class Stored>
inline constexpr bool kIsHalf = sizeof(Stored) == 2;
/// What arithmetic on `Stored` is done in.
template <class Stored>
using Wide = std::conditional_t<kIsHalf<Stored>, float, Stored>;

/// `values`, with `padding` in the lanes beyond the step's end.
template <class T>
HWY_INLINE Vector<T> padded(WholeStep /*step*/, Vector<T> values, T /*padding*/) {
  return values;
}
template <class T>
HWY_INLINE Vector<T> padded(TailStep step, Vector<T> values, T padding) {
  return hn::IfThenElse(hn::FirstN(kTag<T>, step.count), values, splat(padding));
}

/// Zeros beyond the step's end.
template <class Step, class Stored>
HWY_INLINE auto load_wide(Step step, const Stored* row) {
  if constexpr (kIsHalf<Stored>) {
    const auto bits = step.load_narrow(reinterpret_cast<const std::uint16_t*>(row));
    return to_f32(hn::BitCast(kNarrowTag<Stored>, bits));
  } else {
    return step.load(row);
  }
}

template <class Step, class Stored>
HWY_INLINE void store_narrow(Step step, Vector<Wide<Stored>> values, Stored* row, bool past_cache) {
  if constexpr (kIsHalf<Stored>) {
    step.store(hn::BitCast(kNarrowTag<std::uint16_t>, from_f32<Stored>(values)),
               reinterpret_cast<std::uint16_t*>(row), past_cache);
  } else {
    step.store(values, row, past_cache);
  }
}

/// Stores `values(step)` over a row, taking the steps in order.
template <class Stored, class Values>
HWY_INLINE void write_row(Stored* row, std::int64_t width, bool past_cache, const Values& values) {
  constexpr std::int64_t kStep = kLanes<Wide<Stored>>;
  std::int64_t first = 0;
  if constexpr (kIsHalf<Stored>) {
    for (; first + 2 * kStep <= width; first += 2 * kStep) {
      const Vector<float> low = values(WholeStep{first});
      const Vector<float> high = values(WholeStep{first + kStep});
      store(halves_from_f32<Stored>(low, high), reinterpret_cast<std::uint16_t*>(row) + first,
            past_cache);
    }
  }
  for_each_step<Wide<Stored>>(width - first, [&](auto step) STOKER_INLINE {
    step.index += first;
    store_narrow(step, values(step), row, past_cache);
  });
}

/// Runs `state = take(state, step)` over a row, in `kChains` chains that overlap and then `join`.
template <class T, int kChains, class State, class Take, class Join>
HWY_INLINE State fold_row(std::int64_t begin, std::int64_t end, State state, const Take& take,
                          const Join& join) {
  constexpr std::int64_t kStride = kChains * kLanes<T>;
  if (kChains > 1 && begin + kStride <= end) {
    State chains[kChains];
    unrolled<1, kChains>([&](int, int i) STOKER_INLINE { chains[i] = state; });
    for (; begin + kStride <= end; begin += kStride) {
      unrolled<1, kChains>([&](int, int i) STOKER_INLINE {
        chains[i] = take(chains[i], WholeStep{begin + i * kLanes<T>});
      });
    }
    state = chains[0];
    unrolled<1, kChains - 1>([&](int, int i) STOKER_INLINE { state = join(state, chains[i + 1]); });
  }
  for_each_step<T>(end - begin, [&](auto step) STOKER_INLINE {
    step.index += begin;
    state = take(state, step);
  });
  return state;
}

/// A vector for each of as many rows as a vector has lanes. Reducing them all at once takes three
/// instructions a row, and what follows is then done for all of them together.
template <class T>
struct RowVectors {
  HWY_INLINE RowVectors() {
    for (Vector<T>& row : rows) row = splat<T>(0);
  }

  HWY_INLINE Vector<T>& operator[](std::int64_t row) { return rows[row]; }

  // Lane r comes from row r, by the same steps whatever r is.
  [[nodiscard]] HWY_NOINLINE Vector<T> sums() const { return reduce<false, kLanes<T>>(0); }
  [[nodiscard]] HWY_NOINLINE Vector<T> maxima() const { return reduce<true, kLanes<T>>(0); }

  template <bool kMaximum, std::int64_t kCount>
  [[nodiscard]] HWY_INLINE Vector<T> reduce(std::int64_t first) const {
    if constexpr (kCount == 1) {
      return rows[first];
    } else {
      const Vector<T> low = reduce<kMaximum, kCount / 2>(first);
      const Vector<T> high = reduce<kMaximum, kCount / 2>(first + kCount / 2);
      const Vector<T> even = hn::ConcatEven(kTag<T>, high, low);
      const Vector<T> odd = hn::ConcatOdd(kTag<T>, high, low);
      return kMaximum ? hn::Max(even, odd) : even + odd;
    }
  }

  Vector<T> rows[kLanes<T>];
};

template <class T>
struct Lanes {
  HWY_INLINE explicit Lanes(Vector<T> values) { store(values, lanes); }

  HWY_INLINE Vector<T> splat(std::int64_t lane) const { return hn::Set(kTag<T>, lanes[lane]); }

  HWY_ALIGN T lanes[kLanes<T>];
};

/// Asks for the memory `bytes` beyond an element. The hardware's own guesses stop at each page, and
/// whenever a pass works in cache.
template <class Stored>
HWY_INLINE void fetch_ahead(const Stored* row, std::int64_t index, std::int64_t bytes) {
  hwy::Prefetch(
      reinterpret_cast<const char*>(reinterpret_cast<std::uintptr_t>(row + index) + bytes));
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
