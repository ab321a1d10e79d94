// The reductions and cumsum.
#include "ops/reduce.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/families.hpp"
#include "backends/cpu/folders.hpp"
#include "backends/cpu/line_groups.hpp"

namespace stoker::cpu {
namespace {

using Group = LineGroups::Group;

/// Long lines are cut into spans of a fixed length, whose results are then merged. That shares
/// them among threads and keeps chains of additions short, and no result depends on the threads.
class Reduce : public Job {
 public:
  static constexpr std::int64_t kRowSpan = 8 * kTileElements;
  static constexpr std::int64_t kColumnSpan = 1024;

  Reduce(const Call& call, const ops::Reduction& reduction, Order order)
      : Job(call),
        x_(call.input(0)),
        y_(call.output()),
        fold_(reduction.fold),
        sweep_(Sweep::reducing(call, reduction, order)) {}

  void run() const {
    const DType dtype = x_.dtype();
    const bool averages = fold_ == ops::Fold::mean;
    if (!ops::adds(fold_)) {
      size_of(dtype) == 8 ? run(Ranking<std::int64_t>(dtype, sweep_, fold_, span_))
                          : run(Ranking<std::int32_t>(dtype, sweep_, fold_, span_));
    } else if (is_integer(dtype)) {
      run(Summing<std::int64_t>(dtype, sweep_, false));
    } else {
      dtype == DType::f64 ? run(Summing<double>(dtype, sweep_, averages))
                          : run(Summing<float>(dtype, sweep_, averages));
    }
  }

 private:
  static constexpr std::int64_t kWidest = 8;

  void run(const Folder& folder) const {
    const LineGroups groups(sweep_, threads(), span_, spans_);
    const std::int64_t count = groups.count();
    parallel_for_each(threads(), count * spans_, groups.grain(), [&](std::int64_t task, int) {
      // Neighbouring tasks read neighbouring memory.
      const Group group = groups[sweep_.across ? task % count : task / spans_];
      fold_span(folder, group, groups.rows_of(x_, Sweep::kX, group),
                sweep_.across ? task / count : task % spans_);
    });
    if (spans_ == 1) return;
    parallel_for_each(threads(), count, grain_for(kept_count_ / count),
                      [&](std::int64_t index, int) {
                        finish(folder, groups[index], from(folder, kept_, groups[index].first));
                      });
  }

  static Results from(const Folder& folder, Results results, std::int64_t line) {
    return {results.values + line * folder.bytes, results.positions + line * folder.bytes};
  }

  void fold_span(const Folder& folder, Group group, const Rows& x, std::int64_t span) const {
    alignas(kCacheLine) std::byte own[2][kMostColumns * kWidest];
    const Results results = spans_ > 1
                                ? from(folder, kept_, span * sweep_.lines.count() + group.first)
                                : Results{own[0], own[1]};
    folder.start(results, group.count);
    const std::int64_t end = std::min((span + 1) * span_, sweep_.along.count());
    for (std::int64_t at = span * span_; at < end;) {
      at += sweep_.across ? fold_columns(folder, x, group.count, at, end, results)
                          : fold_rows(folder, x, group.count, at, end, results);
    }
    if (spans_ == 1) finish(folder, group, results);
  }

  void finish(const Folder& folder, Group group, Results results) const {
    const Line y{static_cast<std::byte*>(y_.data()), y_.dtype(),
                 sweep_.lines[0].strides[Sweep::kY]};
    folder.finish(results, group.count, spans_, sweep_.lines.count(),
                  y.shifted(sweep_.lines.offset(Sweep::kY, group.first)));
  }

  /// How many elements of a line are evenly spaced from `at` on.
  [[nodiscard]] std::int64_t evenly_spaced(std::int64_t at) const {
    return sweep_.along[0].extent - at % sweep_.along[0].extent;
  }

  [[nodiscard]] Rows moved_to(const Rows& x, std::int64_t at) const {
    return {x.first.shifted(sweep_.along.offset(Sweep::kX, at)), x.stride};
  }

  // These two take some elements of each line from `at` on, and say how many.

  [[nodiscard]] std::int64_t fold_columns(const Folder& folder, const Rows& x, std::int64_t lines,
                                          std::int64_t at, std::int64_t end,
                                          Results results) const {
    const Rows part = moved_to(x, at);
    TileSize size{std::min(end - at, evenly_spaced(at)), lines};
    if (folder.direct && x.first.stride == 1) {
      folder.take(part.tile(), x_.dtype(), size, results, at % span_);
      return size.rows;
    }
    alignas(kCacheLine) std::byte buffer[kTileElements * kWidest];
    const Rows copy{{buffer, folder.copied}, lines};
    size.rows = std::min(size.rows, kTileElements / lines);
    convert(part, copy, size);
    folder.take(copy.tile(), folder.copied, size, results, at % span_);
    return size.rows;
  }

  /// Always a whole piece, so that the strides do not decide the order of additions.
  [[nodiscard]] std::int64_t fold_rows(const Folder& folder, const Rows& x, std::int64_t lines,
                                       std::int64_t at, std::int64_t end, Results results) const {
    const std::int64_t width = std::min(end - at, kTileElements);
    if (folder.direct && x.first.stride == 1 && evenly_spaced(at) >= width) {
      folder.take(moved_to(x, at).tile(), x_.dtype(), {lines, width}, results, at % span_);
      return width;
    }
    alignas(kCacheLine) std::byte buffer[kTileElements * kWidest];
    const Rows copy{{buffer, folder.copied}, width};
    for (std::int64_t line = 0, rows = 0; line < lines; line += rows) {
      rows = std::min(lines - line, kTileElements / width);
      for (std::int64_t done = 0, run = 0; done < width; done += run) {
        run = std::min(width - done, evenly_spaced(at + done));
        convert(moved_to(x, at + done).from(line), copy.from(0, done), {rows, run});
      }
      folder.take(copy.tile(), folder.copied, {rows, width}, from(folder, results, line),
                  at % span_);
    }
    return width;
  }

  const Tensor& x_;
  const Tensor& y_;
  ops::Fold fold_;
  Sweep sweep_;
  std::int64_t span_ =
      std::clamp<std::int64_t>(sweep_.along.count(), 1, sweep_.across ? kColumnSpan : kRowSpan);
  std::int64_t spans_ = std::max<std::int64_t>(ceil_div(sweep_.along.count(), span_), 1);
  std::int64_t kept_count_ = spans_ > 1 ? spans_* sweep_.lines.count() : 0;
  Results kept_{reserve<std::byte>(kept_count_ * kWidest),
                reserve<std::byte>(kept_count_* kWidest)};
};

/// A line's running sum starts afresh in each piece, on a base that is kept in more precision.
template <class T>
class Cumsum {
 public:
  Cumsum(const Call& call, Order order)
      : call_(call), sweep_(Sweep::mapping(call, *call.options<CumsumOptions>().dim, order)) {}

  void run() const {
    // Threads that write parts of the same short rows keep fetching each other's.
    const bool alone = sweep_.across && call_.output().numel() <= 32 * kTileElements;
    const int threads = alone ? 1 : threads_of(call_);
    const LineGroups groups(sweep_, threads, length_);
    groups.each(threads, past_cache_, [&](Group group, int /*worker*/) {
      const Rows x = groups.rows_of(call_.input(0), Sweep::kX, group);
      const Rows y = groups.rows_of(call_.output(), Sweep::kY, group);
      sweep_.across ? scan_columns(x, y, group.count) : scan_rows(x, y, group.count);
    });
  }

 private:
  /// Calls `scan(kernels, x, y, past_cache)` on the operands or on a copy, which holds a tile.
  template <class Scan>
  void on_tiles(const Rows& x, const Rows& y, TileSize size, const Scan& scan) const {
    if (x.first.stride == 1 && y.first.stride == 1 && x.first.dtype == y.first.dtype) {
      scan(sum_kernels<T>(x.first.dtype), x.tile(), y.tile(), past_cache_);
      return;
    }
    std::array<T, kTileElements> buffer;
    const Rows copy{Line::over(buffer.data()), size.width};
    convert(x, copy, size);
    scan(sum_kernels<T>(), copy.tile(), copy.tile(), false);
    convert(copy, y, size);
  }

  void scan_rows(const Rows& x, const Rows& y, std::int64_t lines) const {
    const std::int64_t together = std::max<std::int64_t>(kTileElements / length_, 1);
    for (std::int64_t line = 0; line < lines; line += together) {
      Total<T> base = 0;
      for (std::int64_t at = 0; at < length_; at += kTileElements) {
        const TileSize size{std::min(together, lines - line),
                            std::min(kTileElements, length_ - at)};
        on_tiles(x.from(line, at), y.from(line, at), size,
                 [&](const SumKernels<T>& kernels, Tile from, Tile to, bool past_cache) {
                   base += kernels.scan_rows(from, to, size, static_cast<T>(base), past_cache);
                 });
      }
    }
  }

  void scan_columns(const Rows& x, const Rows& y, std::int64_t lines) const {
    constexpr std::int64_t kPiece = 256;
    std::array<T, kMostColumns> sums;
    std::array<T, kMostColumns> bases;
    std::array<Total<T>, kMostColumns> totals;
    std::fill_n(totals.begin(), lines, 0);
    for (std::int64_t begin = 0; begin < length_; begin += kPiece) {
      for (std::int64_t i = 0; i < lines; ++i) {
        bases[i] = static_cast<T>(totals[i]);
        sums[i] = 0;
      }
      const std::int64_t end = std::min(begin + kPiece, length_);
      for (std::int64_t at = begin; at < end; at += kTileElements / lines) {
        const TileSize size{std::min(kTileElements / lines, end - at), lines};
        on_tiles(x.from(at), y.from(at), size,
                 [&](const SumKernels<T>& kernels, Tile from, Tile to, bool past_cache) {
                   kernels.scan_columns(from, to, size, sums.data(), bases.data(), past_cache);
                 });
      }
      for (std::int64_t i = 0; i < lines; ++i) totals[i] += sums[i];
    }
  }

  const Call& call_;
  Sweep sweep_;
  std::int64_t length_ = sweep_.along.count();
  bool past_cache_ = writes_past_cache(call_);
};

}  // namespace

void add_reductions(Table& table) {
  for (const ops::Reduction& reduction : ops::kReductions) {
    add_rows_by_order(
        table, {.op = reduction.name}, ops::adds(reduction.fold), [&](Kernel& row, Order order) {
          row.workspace = [&reduction, order](const Call& call) -> std::size_t {
            const bool may_cut =
                call.input(0).numel() > Reduce::kColumnSpan * call.output().numel();
            return may_cut ? Reduce(call, reduction, order).workspace_bytes() : 0;
          };
          row.run = [&reduction, order](const Call& call) { Reduce(call, reduction, order).run(); };
        });
  }
  add_rows_by_order(table, {.op = "cumsum"}, true, [](Kernel& row, Order order) {
    row.run = [order](const Call& call) {
      const DType dtype = call.output().dtype();
      if (dtype == DType::i64) {
        Cumsum<std::int64_t>(call, order).run();
      } else {
        dtype == DType::f64 ? Cumsum<double>(call, order).run() : Cumsum<float>(call, order).run();
      }
    };
  });
}

}  // namespace stoker::cpu
