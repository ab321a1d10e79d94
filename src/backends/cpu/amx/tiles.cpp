#include "backends/cpu/amx/tiles.hpp"

#include <algorithm>
#include <cstdlib>

#ifdef __x86_64__
#include "backends/cpu/amx/instructions.hpp"
#endif

namespace stoker::cpu::amx {

#ifdef __x86_64__
namespace {

template <int kTo, int kA, int kB, class Operand>
void add_product() {
  if constexpr (std::is_same_v<Operand, SignedQuad>) {
    multiply_add<kSums + kTo, kLeft + kA, kRight + kB, std::int8_t, std::uint8_t>();
  } else if constexpr (std::is_same_v<Operand, UnsignedQuad>) {
    multiply_add<kSums + kTo, kLeft + kA, kRight + kB, std::uint8_t, std::int8_t>();
  } else {
    multiply_add<kSums + kTo, kLeft + kA, kRight + kB, Operand>();
  }
}

/// Some rows of a product, from `row`.
template <class Operand>
class Rows {
 public:
  Rows(const Product<Operand>& product, std::int64_t row)
      : p_(product), row_(row), count_(std::min<std::int64_t>(product.rows - row, kBlockRows)) {}

  void multiply(Tiles& tiles) {
    tiles.shape(static_cast<int>(count_));
    const std::int64_t width = count_ > kTileRows ? 2 * kPanelColumns : kStripColumns;
    for (std::int64_t column = 0; column < p_.columns; column += width) {
      count_ > kTileRows ? multiply_square(column) : multiply_strip(column);
    }
  }

 private:
  using Sum = SumOf<Operand>;
  static constexpr std::int64_t kWordBytes = sizeof(Operand);

  void multiply_square(std::int64_t column) {
    const std::int64_t next = column + kPanelColumns;
    start<0>(0, column);
    start<1>(0, next);
    start<2>(kTileRows, column);
    start<3>(kTileRows, next);
    for (std::int64_t k = 0; k < p_.depth; k += kTileRowWords) {
      load_left<0>(0, k);
      load_right<0>(k, column);
      add_product<0, 0, 0, Operand>();
      load_right<1>(k, next);
      add_product<1, 0, 1, Operand>();
      load_left<1>(kTileRows, k);
      add_product<2, 1, 0, Operand>();
      add_product<3, 1, 1, Operand>();
    }
    finish<0>(0, column);
    finish<1>(0, next);
    finish<2>(kTileRows, column);
    finish<3>(kTileRows, next);
  }

  /// One tile of rows is bound by memory, which four streams read best. Each comes to L2 three
  /// tiles ahead, and to L1 one.
  void multiply_strip(std::int64_t column) {
    const auto for_each_panel = [column](const auto& body) {
      [&]<int... kPanel>(std::integer_sequence<int, kPanel...>) {
        (body.template operator()<kPanel>(column + kPanel * kPanelColumns), ...);
      }(std::make_integer_sequence<int, kStripPanels>());
    };
    for_each_panel([&]<int kPanel>(std::int64_t first) { start<kPanel>(0, first); });
    for (std::int64_t k = 0; k < p_.depth; k += kTileRowWords) {
      load_left<0>(0, k);
      for_each_panel([&]<int kPanel>(std::int64_t first) {
        for (std::int64_t line = k; line < k + kTileRowWords; ++line) {
          __builtin_prefetch(right(line + 3 * kTileRowWords, first), 0, 2);
          __builtin_prefetch(right(line + kTileRowWords, first));
        }
        load_right<kPanel % 2>(k, first);
        add_product<kPanel, 0, kPanel % 2, Operand>();
      });
    }
    for_each_panel([&]<int kPanel>(std::int64_t first) { finish<kPanel>(0, first); });
  }

  template <int kTile>
  void start(std::int64_t row, std::int64_t column) {
    if (p_.start == nullptr) {
      clear<kSums + kTile>();
      return;
    }
    const Sum* from = p_.start + (row_ + row) * p_.start_row_stride;
    if (p_.start_column_stride != 0) {
      load<kSums + kTile>(from + column, p_.start_row_stride * kWordBytes);
      return;
    }
    alignas(kTileRowBytes) Sum spread[kTileRows][kPanelColumns];
    for (std::int64_t i = 0; i < std::min<std::int64_t>(count_ - row, kTileRows); ++i) {
      std::ranges::fill(spread[i], from[i * p_.start_row_stride]);
    }
    load<kSums + kTile>(spread);
  }

  template <int kTile>
  void finish(std::int64_t row, std::int64_t column) const {
    store<kSums + kTile>(p_.c + (row_ + row) * p_.c_row_stride + column,
                         p_.c_row_stride * kWordBytes);
  }

  template <int kTile>
  void load_left(std::int64_t row, std::int64_t k) const {
    load<kLeft + kTile>(p_.a + (row_ + row) * p_.a_row_stride + k, p_.a_row_stride * kWordBytes);
  }

  [[nodiscard]] const Operand* right(std::int64_t k, std::int64_t column) const {
    return p_.b + column / kPanelColumns * p_.b_panel_stride + k * p_.b_depth_stride;
  }

  template <int kTile>
  void load_right(std::int64_t k, std::int64_t column) const {
    if (k + kTileRowWords <= p_.depth) [[likely]] {
      load<kRight + kTile>(right(k, column), p_.b_depth_stride * kWordBytes);
      return;
    }
    alignas(kTileRowBytes) Operand padded[kTileRowWords][kPanelColumns] = {};
    for (std::int64_t i = k; i < p_.depth; ++i) {
      std::copy_n(right(i, column), kPanelColumns, padded[i - k]);
    }
    load<kRight + kTile>(padded);
  }

  const Product<Operand> p_;
  std::int64_t row_;
  std::int64_t count_;
};

}  // namespace

Tiles::~Tiles() {
  if (rows_ != 0) release();
}

void Tiles::shape(int rows, int depth_bytes) {
  if (rows == rows_ && depth_bytes == depth_bytes_) return;
  rows_ = rows;
  depth_bytes_ = depth_bytes;
  const int first = std::min(rows, kTileRows);
  const int second = rows > kTileRows ? rows - kTileRows : rows;
  Config config;
  const auto set = [&](int tile, int tile_rows, int row_bytes) {
    config.rows.at(tile) = static_cast<std::uint8_t>(tile_rows);
    config.row_bytes.at(tile) = static_cast<std::uint16_t>(row_bytes);
  };
  for (const int i : {0, 1}) {
    set(kSums + i, first, kTileRowBytes);
    set(kSums + 2 + i, second, kTileRowBytes);
    set(kLeft + i, i == 0 ? first : second, depth_bytes);
    set(kRight + i, depth_bytes / 4, kTileRowBytes);
  }
  configure(config);
}

template <class Operand>
[[gnu::flatten]] void multiply(const Product<Operand>& product, Tiles& tiles) {
  for (std::int64_t row = 0; row < product.rows; row += kBlockRows) {
    Rows(product, row).multiply(tiles);
  }
}

#else

Tiles::~Tiles() = default;

template <class Operand>
void multiply(const Product<Operand>& /*product*/, Tiles& /*tiles*/) {
  std::abort();  // No other architecture has the target.
}

#endif

template void multiply(const Product<Bf16Pair>&, Tiles&);
template void multiply(const Product<SignedQuad>&, Tiles&);
template void multiply(const Product<UnsignedQuad>&, Tiles&);

}  // namespace stoker::cpu::amx
