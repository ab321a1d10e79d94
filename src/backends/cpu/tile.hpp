// Blocks of rows, which the vector loops of the reductions and norms take in one call.
#pragma once

#include <cstdint>

#include "backends/cpu/line.hpp"

namespace stoker::cpu {

/// Evenly spaced dense rows.
struct Tile {
  void* data = nullptr;
  std::int64_t stride = 0;  ///< From one row to the next, in elements.

  template <class Stored>
  [[nodiscard]] Stored* row(std::int64_t index) const {
    return static_cast<Stored*>(data) + index * stride;
  }
};

struct TileSize {
  std::int64_t rows;
  std::int64_t width;
};

/// Evenly spaced rows of any dtype and stride.
struct Rows {
  Line first;
  std::int64_t stride = 0;

  [[nodiscard]] Tile tile() const { return {first.data, stride}; }
  [[nodiscard]] Rows from(std::int64_t row, std::int64_t column = 0) const {
    return {first.shifted(row * stride).from(column), stride};
  }
};

inline void convert(const Rows& from, const Rows& to, TileSize size) {
  for (std::int64_t row = 0; row < size.rows; ++row)
    convert(from.from(row).first, to.from(row).first, size.width);
}

/// The elements of a tile that passes through a buffer, which stays in L1.
inline constexpr std::int64_t kTileElements = 4096;
/// The most columns that are swept together. Their running results stay in L1.
inline constexpr std::int64_t kMostColumns = 2048;

}  // namespace stoker::cpu
