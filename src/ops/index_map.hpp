// Every operator that moves elements without arithmetic is planned here, once for all backends.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "stoker/experimental/call.hpp"
#include "stoker/experimental/kernel.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::ops {

/// For each position of a walk, which element of the source goes to which of the target. Steps
/// count elements. A row is a run along the innermost axis.
struct IndexMap {
  struct Axis {
    /// Position j reads the source at j - before. Where that is outside [0, length), `border`
    /// rules.
    [[nodiscard]] bool is_padded() const { return before != 0 || length != extent; }

    std::int64_t extent;
    std::int64_t to_step;
    std::int64_t from_step;
    std::int64_t index_step;
    std::int64_t before;  ///< Never positive if the border is circular.
    std::int64_t length;
    /// A row's position on this axis is its number, for a band or a ring. At most one has it.
    bool numbers_rows;
  };

  /// Of a row with the number r, only the columns from r + first up to r + end are read. The
  /// others are filled.
  struct Band {
    std::int64_t first;
    std::int64_t end;
  };

  /// An index, which must lie in [0, last], moves the source or the target on by `step` times
  /// itself.
  struct Lookup {
    const Tensor* indices = nullptr;
    std::int64_t last = 0;
    std::int64_t step = 0;
    /// Such an index is the same throughout a row.
    bool moves_target = false;
    /// If not 0, the row's number is added to the index, and each whole period of that sum counts
    /// for `period_step` instead.
    std::int64_t period = 0;
    std::int64_t period_step = 0;
  };

  /// Over `shape`, from the first elements of both. Their axes are matched from the last. If `x`
  /// is undefined or empty, every element is filled.
  IndexMap(const Tensor& out, const Tensor& x, const Dims& shape);
  /// A simplified copy, which converts if the dtypes differ.
  static IndexMap copying(const Tensor& out, const Tensor& x);

  /// Orders the axes as the target's lie in memory, and merges those that it can. At least one is
  /// left.
  void simplify();
  /// If only tiles can both read and write this map in runs, and both kinds of run are `least`
  /// long, makes the source's dense axis the second innermost and returns true.
  bool arrange_for_tiles(std::int64_t least);

  void shift_target(std::int64_t elements) { to += elements * std::int64_t(size_of(to_type)); }
  void shift_source(std::int64_t elements) { from += elements * std::int64_t(size_of(from_type)); }

  /// Outermost first.
  [[nodiscard]] std::span<Axis> axes() { return std::span(all_axes).first(rank); }
  [[nodiscard]] std::span<const Axis> axes() const { return std::span(all_axes).first(rank); }
  [[nodiscard]] const Axis& inner() const { return all_axes[rank - 1]; }
  [[nodiscard]] std::int64_t rows() const;
  /// Whether it copies one strided block to another, and no more.
  [[nodiscard]] bool is_plain() const;

  const Tensor* target;
  const Tensor* source;
  std::byte* to;
  const std::byte* from;
  DType to_type;
  DType from_type;
  PadMode border = PadMode::constant;
  std::uint64_t fill = 0;  ///< The element's bits, repeated.
  std::optional<Band> band;
  Lookup lookup;
  int rank;
  std::array<Axis, kMaxRank + 1> all_axes;  ///< `simplify` may add one.
};

struct MappedOperator {
  const char* name;
  /// Gives a simplified map.
  IndexMap (*plan)(const experimental::Call&);
  experimental::Layouts layouts = experimental::Layouts::strided;
  /// Which of its signatures; all if null.
  bool (*takes)(const experimental::Signature&) = nullptr;
};

/// The operators that are one map.
std::span<const MappedOperator> mapped_operators();

/// Whether a signature of `embedding` is that of a quantised table.
inline bool decodes_table(const experimental::Signature& dtypes) { return dtypes[0] != dtypes[1]; }

/// Of `embedding` from a table that is not quantised, whose rows and columns lie these steps apart.
IndexMap plan_embedding(const experimental::Call& call, std::int64_t row_step,
                        std::int64_t column_step);

/// Of the input of `concat` that begins at `start` on its axis.
IndexMap plan_piece(const experimental::Call& call, const Tensor& piece, std::int64_t start);

/// Calls `visit(map)` for each input of `concat` that has elements.
template <class Visit>
void for_each_piece(const experimental::Call& call, const Visit& visit) {
  const auto dim = static_cast<int>(*call.options<ConcatOptions>().dim);
  std::int64_t start = 0;
  for (const Tensor* piece : call.inputs) {
    if (piece->numel() == 0) continue;
    visit(plan_piece(call, *piece, start));
    start += piece->shape()[dim];
  }
}

}  // namespace stoker::ops
