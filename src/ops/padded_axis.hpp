// NVRTC compiles this file too, and pad_backward.comp follows it.
#pragma once

namespace stoker::ops {

/// An axis that `pad` lengthened, as its gradient sees it: each position of x has copies in g.
struct PaddedAxis {
  using Index = long long;
  /// Numbered as `PadMode` is.
  enum Mode : unsigned char { constant, replicate, reflect, circular };

  /// How many positions of g came from position i.
  [[nodiscard]] Index copies(Index i) const {
    switch (mode) {
      case replicate: return 1 + (i == 0 ? before : 0) + (i == length - 1 ? after : 0);
      case reflect:
        return 1 + (is_mirrored_before(i) ? 1 : 0) +
               (i < length - 1 && i >= length - 1 - after ? 1 : 0);
      case circular: return 1 + periods(before + i) + periods(after + length - 1 - i);
      default: return 1;
    }
  }

  /// The offset in g of one of them. Copy 0 is the one inside the border.
  [[nodiscard]] Index offset(Index i, Index copy) const {
    if (copy == 0) return (before + i) * step;
    if (mode == reflect) {
      return (before + (copy == 1 && is_mirrored_before(i) ? -i : 2 * (length - 1) - i)) * step;
    }
    const Index earlier = mode == circular ? periods(before + i) : i == 0 ? before : 0;
    const Index moves = copy <= earlier ? -copy : copy - earlier;
    return (before + i + moves * (mode == circular ? length : 1)) * step;
  }

  [[nodiscard]] bool is_mirrored_before(Index i) const { return i > 0 && i <= before; }
  [[nodiscard]] Index periods(Index span) const { return span < length ? 0 : span / length; }

  Index length;  ///< In x.
  Index before;
  Index after;
  Index step;  ///< In g.
  Mode mode;
};

/// Innermost first, with neighbours that have no border merged. There is at least one.
struct PaddedAxes {
  using Index = PaddedAxis::Index;

  struct RowCopy {
    Index offset;
    Index copies;  ///< How many there are in all.
  };

  /// One of the rows of g that came from a row of x.
  [[nodiscard]] RowCopy copy_of_row(Index row, Index copy) const {
    RowCopy found{0, 1};
    for (int a = 1; a < rank; ++a) {
      const Index outer = a + 1 < rank ? row / axes[a].length : 0;
      const Index i = row - outer * axes[a].length;
      const Index copies = axes[a].copies(i);
      const Index rest = copy < copies ? 0 : copy / copies;
      found = {found.offset + axes[a].offset(i, copy - rest * copies), found.copies * copies};
      row = outer;
      copy = rest;
    }
    return found;
  }

  int rank;
  PaddedAxis axes[8];
};

}  // namespace stoker::ops
