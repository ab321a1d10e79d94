// The one layout that every matmul kernel reads, the same for all instruction sets.
//
// A weight [K, N] is cut into panels of 16 columns, each contiguous along K, and N is padded with
// zeros to whole strips of four panels. Along K a panel is a run of units: a row of 16 floats; for
// bf16 two rows, interleaved in the pairs that its dot product takes; or a `PanelBlock`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cpu/device/team.hpp"
#include "backends/cpu/line.hpp"
#include "backends/cpu/matmul/panel_block.hpp"
#include "core/layout.hpp"
#include "stoker/format.hpp"
#include "stoker/tensor.hpp"

namespace stoker::cpu {

inline constexpr std::int64_t kStripPanels = 4;
inline constexpr std::int64_t kStripColumns = kStripPanels * kPanelColumns;

/// The same stretch of K in four panels.
struct Strip {
  const std::byte* data;
  std::int64_t stride;  ///< In bytes, from one panel to the next.

  template <class Unit>
  [[nodiscard]] const Unit* panel(std::int64_t index) const {
    return reinterpret_cast<const Unit*>(data + index * stride);
  }
};

/// Which panels make up a strip: `first`, `first + step`, ...
struct StripPlace {
  std::int64_t first;
  std::int64_t step;

  [[nodiscard]] std::int64_t column(std::int64_t panel) const {
    return (first + panel * step) * kPanelColumns;
  }
};

/// A weight as panels. A packed one is read where it lies; a plain one is packed piece by piece.
class Panels {
 public:
  /// Floats [..., K, N], or with a format, u8 [N, bytes].
  Panels(const Tensor& weight, std::optional<Format> format);

  [[nodiscard]] bool is_packed() const { return packed_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] std::optional<Format> format() const { return format_; }
  [[nodiscard]] std::int64_t depth() const { return depth_; }
  [[nodiscard]] std::int64_t columns() const { return columns_; }
  [[nodiscard]] std::int64_t unit_depth() const { return unit_depth_; }
  [[nodiscard]] std::int64_t unit_bytes() const { return unit_bytes_; }
  [[nodiscard]] std::int64_t strips() const { return ceil_div(columns_, kStripColumns); }

  /// Strip `index` of 64 adjacent columns.
  static StripPlace adjacent(std::int64_t index) { return {index * kStripPanels, 1}; }
  /// Strip `index` of panels a quarter of the matrix apart. Successive strips then continue four
  /// long streams, which a core reads about 15% faster than one. A plain weight is best read in
  /// order.
  [[nodiscard]] StripPlace spread(std::int64_t index) const {
    return packed_ ? StripPlace{index, strips()} : adjacent(index);
  }

  /// Moves a strip's 64 values from or to their columns of a line, leaving out the padding.
  void gather(StripPlace place, const Line& line, const Line& values) const;
  void scatter(StripPlace place, const Line& values, const Line& line) const;

  /// How many strips, times `rows` rows, take long enough to hand to another thread.
  [[nodiscard]] std::int64_t strips_worth_a_task(std::int64_t rows) const {
    return grain_for(rows * std::max(depth_, kStripColumns) * kStripColumns / 8);
  }

  /// The matrix of a batch that begins `offset` elements on.
  [[nodiscard]] Panels shifted(std::int64_t offset) const;

  /// The bytes of `buffer` that `strip` needs for `depth` rows.
  [[nodiscard]] std::int64_t buffer_bytes(std::int64_t depth) const {
    return packed_ ? 0 : kStripPanels * panel_bytes(depth);
  }
  /// `depth` rows from row `first`, which begins a unit.
  Strip strip(StripPlace place, std::int64_t first, std::int64_t depth, std::byte* buffer) const;

  [[nodiscard]] std::int64_t packed_bytes() const {
    return strips() * kStripPanels * panel_bytes(depth_);
  }
  void pack(std::byte* to, int threads) const;

  /// Of a packed float matrix: where element [k, n] lies.
  [[nodiscard]] const std::byte* element(std::int64_t k, std::int64_t n) const;

 private:
  [[nodiscard]] std::int64_t panel_bytes(std::int64_t depth) const {
    return ceil_div(depth, unit_depth_) * unit_bytes_;
  }
  void pack_panel(std::int64_t column, std::int64_t first, std::int64_t depth, std::byte* to) const;

  const std::byte* data_;
  DType dtype_;
  std::optional<Format> format_;
  bool packed_;
  std::int64_t depth_ = 0;
  std::int64_t columns_ = 0;
  std::int64_t depth_stride_ = 0;  ///< Of a plain weight, in elements.
  std::int64_t column_stride_ = 0;
  std::int64_t unit_depth_ = 0;
  std::int64_t unit_bytes_ = 0;
};

}  // namespace stoker::cpu
