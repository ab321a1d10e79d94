// The driver of every product that is bound by arithmetic: matmuls and convolutions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/amx/tiles.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/line.hpp"
#include "backends/cpu/matmul/panels.hpp"
#include "backends/cpu/simd/gemm.hpp"

namespace stoker::cpu {

inline std::int64_t element_bytes(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

/// Evenly spaced rows.
struct RowsView {
  Line operator[](std::int64_t row) const { return first.shifted(row * stride); }
  [[nodiscard]] RowsView from(std::int64_t row) const { return {(*this)[row], stride}; }

  Line first;
  std::int64_t stride = 0;  ///< In elements.
};

/// Converts `count` elements of each of `lines` rows, of which `from`'s are dense.
void write_rows(const RowsView& from, const RowsView& to, std::int64_t lines, std::int64_t count);

/// `row`, for the CPUs that have a bf16 dot product.
Kernel with_bf16_dot(Kernel row);

/// A task is some rows times a strip of 64 columns, and a worker takes a few that share their rows
/// as a block. For each stretch of K it readies those strips once, in L2, and passes tiles of rows
/// over them. A subclass says where the operands come from and where the results go.
class BlockedProduct : public Job {
 public:
  BlockedProduct(const BlockedProduct&) = delete;
  BlockedProduct& operator=(const BlockedProduct&) = delete;
  virtual ~BlockedProduct() = default;

  /// The most rows and columns of a block, and the most 32-bit words in its stretch of K.
  static std::vector<experimental::Tiling> tilings();

 protected:
  struct Shape {
    /// What the tiles multiply: f64, f32, or words of bf16, i8 or u8.
    DType operand;
    std::int64_t products, rows, columns, depth;
    /// The left operand can be read where it lies, by `left_in_place`.
    bool left_is_ready;
    /// Failing that, `left_in_place` gives it in the operand's dtype, with dense columns.
    bool left_is_transposed = false;
  };

  /// A stretch of K, of one strip of one product.
  struct Piece {
    std::int64_t product, strip, k, depth;
    std::int64_t columns;  ///< That exist.
  };
  /// Where a piece's words are. Strides count words.
  struct Words {
    const std::byte* data;
    std::int64_t depth_stride = kStripColumns;
    std::int64_t panel_stride = kPanelColumns;
  };

  BlockedProduct(const Call& call, const Shape& shape);

  /// Computes that many rows of each product.
  void multiply_rows(std::int64_t rows) const;

  [[nodiscard]] virtual RowsView left_in_place(std::int64_t product) const = 0;
  virtual void copy_left(std::int64_t product, std::int64_t row, const Line& to) const = 0;
  /// `buffer` has room for the words.
  virtual Words ready_right(const Piece& piece, std::byte* buffer, int worker) const = 0;
  /// Where the sums begin, if not at 0. `buffer` has room for a value for each row, or each column.
  virtual std::optional<RowsView> start(const Piece& piece, std::int64_t row, std::int64_t rows,
                                        const Line& buffer) const = 0;
  /// Where a strip's 64 sums go, if that is dense and they need nothing but rounding.
  [[nodiscard]] virtual std::optional<RowsView> result_in_place(const Piece& piece) const = 0;
  /// For the others: dense sums [rows, 64] from `row` on, which it may overwrite.
  virtual void finish(const Piece& piece, std::int64_t row, std::int64_t rows,
                      const Line& sums) const = 0;

  /// Makes dense elements [depth, 64], with room for whole words, into words.
  Words words_of(const Line& elements, std::int64_t depth, std::byte* buffer) const;
  /// Bytes meet as one signed and one unsigned, so the right ones have their top bits flipped.
  [[nodiscard]] std::uint32_t flip() const { return in_a_word_ == 4 ? 0x80808080 : 0; }

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] DType sum_dtype() const { return sum_dtype_; }
  [[nodiscard]] std::int64_t in_a_word() const { return in_a_word_; }
  /// Whether AMX multiplies the words.
  [[nodiscard]] bool on_tiles() const { return on_tiles_; }
  /// Of a piece.
  [[nodiscard]] std::int64_t most_depth() const { return depth_at_once_; }

 private:
  struct Block;
  struct Lane;

  [[nodiscard]] std::int64_t most_strips() const { return limits_.columns / kStripColumns; }
  /// Tiles outrun L3, unless each row that comes from there meets several strips.
  [[nodiscard]] std::int64_t least_strips() const { return on_tiles_ ? most_strips() : 1; }
  [[nodiscard]] std::int64_t choose_depth() const;
  [[nodiscard]] std::int64_t choose_rows(std::int64_t rows) const;
  [[nodiscard]] RowsView staged(std::int64_t slot) const;
  void stage(std::int64_t product, std::int64_t row, std::int64_t rows, const RowsView& to) const;
  void compute(const Block& block, int worker) const;
  void pass(const Block& block, const Lane& lane, std::int64_t row, std::int64_t rows,
            amx::Tiles& tiles) const;

  Shape shape_;
  bool on_tiles_;
  std::int64_t tile_rows_ = on_tiles_ ? amx::kBlockRows : kProductTileRows;
  experimental::Tiling limits_;
  DType sum_dtype_;
  std::int64_t word_bytes_;
  std::int64_t in_a_word_;
  std::int64_t strips_;
  std::int64_t depth_at_once_;
  std::int64_t staged_stride_;  ///< In elements.
  std::int64_t most_rows_;      ///< Of a block.
  std::int64_t blocks_staged_;  ///< At once.
  std::byte* staged_;
  PerWorker<std::byte> right_;
  PerWorker<std::byte> sums_;
  PerWorker<std::byte> starts_;
};

}  // namespace stoker::cpu
