// The two kinds of reduction, as the driver in reduce.cpp sees them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/folds.hpp"
#include "backends/sweep.hpp"

namespace stoker::cpu {

/// What the sums of a long line's parts are added in. Integers wrap.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

/// The running results of some lines: a value for each, and for rankings a position.
struct Results {
  std::byte* values;
  std::byte* positions;
};

/// What the driver needs to know of a reduction. Sums and rankings differ in nothing else.
class Folder {
 public:
  /// The loops take `stored` where it lies, and `copied` from a buffer. A result has `bytes`.
  Folder(bool takes_stored, DType copied_dtype, std::int64_t result_bytes)
      : direct(takes_stored), copied(copied_dtype), bytes(result_bytes) {}
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  virtual ~Folder() = default;

  virtual void start(Results results, std::int64_t lines) const = 0;
  /// `first` is the position of the tile's first elements in their span.
  virtual void take(Tile x, DType stored, TileSize size, Results results,
                    std::int64_t first) const = 0;
  /// Merges the results of all `spans`, which lie `stride` apart, and writes them.
  virtual void finish(Results results, std::int64_t lines, std::int64_t spans, std::int64_t stride,
                      const Line& y) const = 0;

  bool direct;
  DType copied;
  std::int64_t bytes;
};

template <class T>
class Summing final : public Folder {
 public:
  Summing(DType dtype, const Sweep& sweep, bool averages)
      : Folder(is_float(dtype) || dtype == DType::i64, dtype_of<T>(), sizeof(T)),
        across_(sweep.across),
        divisor_(averages ? sweep.along.count() : 1) {}

  void start(Results results, std::int64_t lines) const override {
    std::fill_n(sums(results), lines, 0);
  }

  void take(Tile x, DType stored, TileSize size, Results results,
            std::int64_t /*first*/) const override {
    const SumKernels<T>& kernels = sum_kernels<T>(stored);
    (across_ ? kernels.columns : kernels.rows)(x, size, sums(results));
  }

  void finish(Results results, std::int64_t lines, std::int64_t spans, std::int64_t stride,
              const Line& y) const override {
    T* values = sums(results);
    for (std::int64_t line = 0; line < lines && spans > 1; ++line) {
      Total<T> total = 0;
      for (std::int64_t span = 0; span < spans; ++span) total += values[span * stride + line];
      values[line] = static_cast<T>(total);
    }
    if (divisor_ != 1) {
      std::for_each_n(values, lines, [count = static_cast<T>(divisor_)](T& sum) { sum /= count; });
    }
    convert(Line::over(values), y, lines);
  }

 private:
  static T* sums(Results results) { return reinterpret_cast<T*>(results.values); }

  bool across_;
  std::int64_t divisor_;
};

template <class Key>
class Ranking final : public Folder {
 public:
  Ranking(DType dtype, const Sweep& sweep, ops::Fold fold, std::int64_t span)
      : Folder(size_of(dtype) > 1, size_of(dtype) > 1 ? dtype : DType::i16, sizeof(Key)),
        rule_(copied, ops::seeks_least(fold), ops::gives_index(fold)),
        across_(sweep.across),
        span_(span) {}

  void start(Results results, std::int64_t lines) const override {
    std::fill_n(leaders(results).keys, lines, rule_.kLowest);
    std::fill_n(leaders(results).positions, lines, 0);
  }

  void take(Tile x, DType stored, TileSize size, Results results,
            std::int64_t first) const override {
    const RankKernels<Key>& kernels = rank_kernels<Key>(stored);
    (across_ ? kernels.columns : kernels.rows)(x, size, rule_, leaders(results, first));
  }

  void finish(Results results, std::int64_t lines, std::int64_t spans, std::int64_t stride,
              const Line& y) const override {
    Key* keys = leaders(results).keys;
    const Key* positions = leaders(results).positions;
    if (rule_.wants_positions && spans == 1) {
      convert(Line::over(positions), y, lines);
      return;
    }
    for (std::int64_t line = 0; line < lines && spans > 1; ++line) {
      std::int64_t best = 0;
      for (std::int64_t span = 1; span < spans; ++span) {
        if (keys[span * stride + line] > keys[best * stride + line]) best = span;
      }
      keys[line] = keys[best * stride + line];
      if (!rule_.wants_positions) continue;
      y.as<std::int64_t>()[line * y.stride] = best * span_ + positions[best * stride + line];
    }
    if (rule_.wants_positions) return;
    std::for_each_n(keys, lines, [rule = rule_](Key& key) { key = rule.bits(key); });
    // An element of two bytes is the upper half of its key.
    const auto step = static_cast<std::int64_t>(sizeof(Key) / size_of(copied));
    convert(Line{results.values, copied, step}.shifted(step - 1), y, lines);
  }

 private:
  static Leaders<Key> leaders(Results results, std::int64_t first = 0) {
    return {reinterpret_cast<Key*>(results.values), reinterpret_cast<Key*>(results.positions),
            static_cast<Key>(first)};
  }

  KeyRule<Key> rule_;
  bool across_;
  std::int64_t span_;
};

}  // namespace stoker::cpu
