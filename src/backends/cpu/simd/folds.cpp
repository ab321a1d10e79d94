#include "backends/cpu/simd/folds.hpp"

#include "backends/cpu/simd/target.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/folds.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kAhead = 4096;
/// Columns are taken this many rows at a time, since a core reads a few streams faster than one.
constexpr int kStreams = 4;

/// Calls `body(count, step)` on groups of rows, the step being over an array with an item for each.
template <class T, class Body>
HWY_INLINE void for_each_group(std::int64_t rows, const Body& body) {
  for (std::int64_t first = 0; first < rows; first += kLanes<T>) {
    const std::int64_t count = std::min(kLanes<T>, rows - first);
    body(count, TailStep{first, static_cast<std::size_t>(count)});
  }
}

template <class Stored, class T = Wide<Stored>>
void sum_rows(Tile x, TileSize size, T* sums) {
  RowVectors<T> totals;
  for_each_group<T>(size.rows, [&](std::int64_t count, TailStep group) STOKER_INLINE {
    for (std::int64_t r = 0; r < count; ++r) {
      const Stored* row = x.row<Stored>(group.index + r);
      const auto take = [=](Vector<T> total, auto step) STOKER_INLINE {
        fetch_ahead(row, step.index, kAhead);
        return total + load_wide(step, row);
      };
      const auto join = [](Vector<T> a, Vector<T> b) STOKER_INLINE { return a + b; };
      totals[r] = fold_row<T, 4>(0, size.width, splat<T>(0), take, join);
    }
    group.store(group.load(sums) + totals.sums(), sums);
  });
}

template <class Stored, class T = Wide<Stored>>
void sum_columns(Tile x, TileSize size, T* sums) {
  const std::int64_t apart = size.rows / kStreams;  // Distant streams are faster still.
  for_each_tile<kStreams, 1>(size.rows, [=](std::int64_t done, auto rows) STOKER_INLINE {
    const std::int64_t first = rows == 1 ? done : done / kStreams;
    for_each_step<T>(size.width, [=](auto step) STOKER_INLINE {
      Vector<T> part = splat<T>(0);
      unrolled<rows, 1>([&](int r, int) STOKER_INLINE {
        part += load_wide(step, x.row<Stored>(first + r * apart));
      });
      step.store(step.load(sums) + part, sums);
    });
  });
}

template <class Step, class Bits, class Key>
HWY_INLINE Vector<Key> load_keys(Step step, const Bits* row, const KeyRule<Key>& rule) {
  Vector<Key> bits;
  if constexpr (sizeof(Bits) < sizeof(Key)) {
    bits = hn::ShiftLeft<16>(hn::PromoteTo(kTag<Key>, step.load_narrow(row)));
  } else {
    bits = step.load(row);
  }
  bits ^= splat(rule.flip);
  const Vector<Key> keys = hn::IfThenElse(bits < splat(rule.mirrored_below),
                                          splat(rule.mirror) - bits, bits - splat(rule.offset));
  return padded(step, hn::Min(keys, splat(rule.cap)), rule.kLowest);
}

template <class Bits, class Key>
void rank_rows(Tile x, TileSize size, const KeyRule<Key>& given, Leaders<Key> leaders) {
  const KeyRule<Key> rule = given;
  RowVectors<Key> keys;
  RowVectors<Key> places;  // Negated, so that the first is the highest.
  for_each_group<Key>(size.rows, [&](std::int64_t count, TailStep group) STOKER_INLINE {
    for (std::int64_t r = 0; r < count; ++r) {
      const Bits* row = x.row<Bits>(group.index + r);
      Vector<Key> best = splat(rule.kLowest);
      Vector<Key> here = hn::Neg(hn::Iota(kTag<Key>, 0));
      Vector<Key> place = here;
      for_each_step<Key>(size.width, [&](auto step) STOKER_INLINE {
        fetch_ahead(row, step.index, kAhead);
        const Vector<Key> own = load_keys(step, row, rule);
        if (rule.wants_positions) {
          place = hn::IfThenElse(own > best, here, place);
          here -= splat<Key>(kLanes<Key>);
        }
        best = hn::Max(best, own);
      });
      keys[r] = best;
      places[r] = place;
    }

    const Vector<Key> highest = keys.maxima();
    const Vector<Key> before = group.load(leaders.keys);
    group.store(hn::Max(highest, before), leaders.keys);
    if (!rule.wants_positions) return;
    const Lanes<Key> wanted(highest);
    for (std::int64_t r = 0; r < count; ++r) {
      places[r] = hn::IfThenElse(keys[r] == wanted.splat(r), places[r], splat(rule.kLowest));
    }
    const Vector<Key> positions = splat(leaders.first) - places.maxima();
    group.store(hn::IfThenElse(highest > before, positions, group.load(leaders.positions)),
                leaders.positions);
  });
}

template <class Bits, class Key>
void rank_columns(Tile x, TileSize size, const KeyRule<Key>& given, Leaders<Key> leaders) {
  const KeyRule<Key> rule = given;
  const std::int64_t lead = std::max(kStreams * x.stride * kSizeOf<Bits>, kAhead);
  for_each_tile<kStreams, 1>(size.rows, [=](std::int64_t first, auto rows) STOKER_INLINE {
    for_each_step<Key>(size.width, [=](auto step) STOKER_INLINE {
      Vector<Key> best = step.load(leaders.keys);
      Vector<Key> position = step.load(leaders.positions);
      unrolled<rows, 1>([&](int r, int) STOKER_INLINE {
        fetch_ahead(x.row<Bits>(first + r), step.index, lead);
        const Vector<Key> own = load_keys(step, x.row<Bits>(first + r), rule);
        position = hn::IfThenElse(own > best, splat(static_cast<Key>(leaders.first + first + r)),
                                  position);
        best = hn::Max(best, own);
      });
      step.store(best, leaders.keys);
      step.store(position, leaders.positions);
    });
  });
}

/// Each lane plus those below it.
template <class T, int kDistance = 1>
HWY_INLINE Vector<T> running_sum(Vector<T> values) {
  if constexpr (kDistance >= kLanes<T>) {
    return values;
  } else {
    return running_sum<T, 2 * kDistance>(values + hn::SlideUpLanes(kTag<T>, values, kDistance));
  }
}

template <class Stored, class T = Wide<Stored>>
T scan_rows(Tile x, Tile y, TileSize size, T base, bool past_cache) {
  Vector<T> carry = splat<T>(0);
  for (std::int64_t r = 0; r < size.rows; ++r) {
    const Stored* row = x.row<Stored>(r);
    carry = splat<T>(0);
    write_row(y.row<Stored>(r), size.width, past_cache, [&](auto step) STOKER_INLINE {
      fetch_ahead(row, step.index, kAhead);
      const Vector<T> own = running_sum<T>(load_wide(step, row));
      const Vector<T> sums = own + carry;
      carry += hn::BroadcastLane<kLanes<T> - 1>(own);
      return sums + splat(base);
    });
  }
  return hn::GetLane(carry);
}

template <class Stored, class T = Wide<Stored>>
void scan_columns(Tile x, Tile y, TileSize size, T* sums, const T* bases, bool past_cache) {
  for (std::int64_t r = 0; r < size.rows; ++r) {
    const Stored* row = x.row<Stored>(r);
    write_row(y.row<Stored>(r), size.width, past_cache, [=](auto step) STOKER_INLINE {
      fetch_ahead(row, step.index, x.stride * kSizeOf<Stored>);
      const Vector<T> sum = step.load(sums) + load_wide(step, row);
      step.store(sum, sums);
      return sum + step.load(bases);
    });
  }
}

template <class Stored>
constexpr SumKernels<Wide<Stored>> kSums{sum_rows<Stored>, sum_columns<Stored>, scan_rows<Stored>,
                                         scan_columns<Stored>};

template <class Bits, class Key = std::conditional_t<sizeof(Bits) == 2, std::int32_t, Bits>>
constexpr RankKernels<Key> kRanks{rank_rows<Bits, Key>, rank_columns<Bits, Key>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

template <class T>
const SumKernels<T>& sum_kernels(DType stored) {
  if constexpr (std::is_same_v<T, float>) {
    if (stored == DType::f16) return STOKER_FOR_ACTIVE_TARGET(kSums<hwy::float16_t>);
    if (stored == DType::bf16) return STOKER_FOR_ACTIVE_TARGET(kSums<hwy::bfloat16_t>);
  }
  return STOKER_FOR_ACTIVE_TARGET(kSums<T>);
}

template <class Key>
const RankKernels<Key>& rank_kernels(DType stored) {
  if constexpr (sizeof(Key) == 4) {
    if (size_of(stored) == 2) return STOKER_FOR_ACTIVE_TARGET(kRanks<std::uint16_t>);
  }
  return STOKER_FOR_ACTIVE_TARGET(kRanks<Key>);
}

template const SumKernels<float>& sum_kernels(DType);
template const SumKernels<double>& sum_kernels(DType);
template const SumKernels<std::int64_t>& sum_kernels(DType);
template const RankKernels<std::int32_t>& rank_kernels(DType);
template const RankKernels<std::int64_t>& rank_kernels(DType);

}  // namespace stoker::cpu
#endif
