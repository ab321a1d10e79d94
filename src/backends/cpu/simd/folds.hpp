#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "backends/cpu/tile.hpp"
#include "core/dtypes.hpp"

namespace stoker::cpu {

/// Turns an element, whose bits fill a `Key` from the top, into an integer whose highest is sought.
/// A float is shifted until -inf is the lowest key, which wraps the NaNs below it round to the top.
/// One loop then ranks all dtypes of a size, and no order of comparisons shows in the result.
template <class Key>
struct KeyRule {
  static constexpr Key kLowest = std::numeric_limits<Key>::min();
  static constexpr Key kHighest = std::numeric_limits<Key>::max();

  /// With `ties`, both zeros have one key, and so have all NaNs. Otherwise `bits` undoes the rule.
  KeyRule(DType dtype, bool least, bool ties) : wants_positions(ties) {
    if (is_integer(dtype)) {
      flip = (least ? -1 : 0) ^ (dtype == DType::u32 ? kLowest : 0);
      return;
    }
    const int exponent_bits = dtype == DType::f64 ? 11 : dtype == DType::f16 ? 5 : 8;
    flip = least ? kLowest : 0;
    mirrored_below = 0;
    mirror = kHighest ^ (kHighest >> exponent_bits);
    offset = kHighest - mirror + (ties ? 1 : 0);
    if (ties) cap = mirror - offset + 1;
  }

  [[nodiscard]] Key bits(Key key) const {
    const auto shifted = static_cast<Key>(static_cast<std::make_unsigned_t<Key>>(key) + offset);
    return (shifted < mirrored_below ? shifted ^ kHighest : shifted) ^ flip;
  }

  // With b = bits ^ flip, the key is min(b < mirrored_below ? mirror - b : b - offset, cap).
  Key flip = 0;
  Key mirrored_below = kLowest;
  Key mirror = 0;
  Key offset = 0;
  Key cap = kHighest;
  bool wants_positions;
};

/// The highest keys of some lines so far, and where each first came.
template <class Key>
struct Leaders {
  Key* keys;
  Key* positions;
  Key first;  ///< The position of the tile's first elements.
};

// Each loop has two forms: the lines are the tile's rows, or its columns.

template <class Key>
struct RankKernels {
  using Rank = void (*)(Tile x, TileSize size, const KeyRule<Key>& rule, Leaders<Key> leaders);

  Rank rows;
  Rank columns;
};

/// For elements of a key's size, or of two bytes if keys have four.
template <class Key>
const RankKernels<Key>& rank_kernels(DType stored);

/// For float, double or i64. The tiles may also hold halves.
template <class T>
struct SumKernels {
  /// Adds each line to its sum.
  using Sum = void (*)(Tile x, TileSize size, T* sums);

  Sum rows;
  Sum columns;
  /// y = base + the running sum of x, which may be y. Returns the last row's own sum.
  T (*scan_rows)(Tile x, Tile y, TileSize size, T base, bool past_cache);
  /// Adds each row to `sums`, and gives y = bases + sums.
  void (*scan_columns)(Tile x, Tile y, TileSize size, T* sums, const T* bases, bool past_cache);
};

template <class T>
const SumKernels<T>& sum_kernels(DType stored = dtype_of<T>());

}  // namespace stoker::cpu
