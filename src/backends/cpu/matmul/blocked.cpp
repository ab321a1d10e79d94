#include "backends/cpu/matmul/blocked.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/moves.hpp"
#include "backends/cpu/simd/strips.hpp"
#include "backends/cpu/simd/target.hpp"
#include "ops/matmul.hpp"

namespace stoker::cpu {
namespace {

/// Its words of the right operand take 256 KB of L2, and its sums at most twice that.
constexpr experimental::Tiling kUsualBlock{.rows = 1026, .columns = 128, .depth = 512};
/// For AMX: the words of 32 rows stay in L1, and are all that comes from L3.
constexpr experimental::Tiling kTileBlock{.rows = 512, .columns = 256, .depth = 256};
constexpr std::int64_t kMostStrips = 4;
constexpr std::int64_t kMostStagedBytes = 8 << 20;
/// Staged together, so that each column gives whole cache lines.
constexpr std::int64_t kTransposedRows = 64;

/// Calls `function` with a value of the type whose words hold `operand`.
template <class Function>
void with_word_type(DType operand, const Function& function) {
  // NOLINTBEGIN(bugprone-branch-clone): the arguments' types differ
  switch (operand) {
    case DType::f64: function(double{}); break;
    case DType::bf16: function(Bf16Pair{}); break;
    case DType::i8: function(SignedQuad{}); break;
    case DType::u8: function(UnsignedQuad{}); break;
    default: function(float{});
  }
  // NOLINTEND(bugprone-branch-clone)
}

Spaced spaced(const RowsView& rows) {
  return {rows.first.data, rows.stride * element_bytes(rows.first.dtype)};
}

void prefetch_rows(const RowsView& rows, std::int64_t count, std::int64_t elements) {
  const auto [data, stride] = spaced(rows);
  const std::int64_t bytes = elements * element_bytes(rows.first.dtype);
  for (std::int64_t row = 0; row < count; ++row) {
    for (std::int64_t at = 0; at < bytes; at += 64)
      __builtin_prefetch(data + row * stride + at, 0, 2);
  }
}

}  // namespace

void write_rows(const RowsView& from, const RowsView& to, std::int64_t lines, std::int64_t count) {
  const DType dtype = to.first.dtype;
  if (to.first.stride == 1 && is_half(dtype)) {
    strip_kernels().narrow(spaced(from), spaced(to), lines, count, dtype);
  } else if (to.first.stride == 1 && dtype == from.first.dtype) {
    strip_kernels().gather(spaced(from), 1, spaced(to), lines, count,
                           static_cast<int>(size_of(dtype)));
  } else {
    for (std::int64_t i = 0; i < lines; ++i) convert(from[i], to[i], count);
  }
}

Kernel with_bf16_dot(Kernel row) {
  // The instruction reads subnormal operands as zero, so this row is not strict.
  row.name += "_bf16";
  row.guarantee->precision = Precision::standard;
  row.efficiency = {.compute = has_fast_bf16_dot() ? 2 : 0.7,
                    .memory = has_fast_bf16_dot() ? 1.05 : 0.95};
  if (active_target() == Target::amx) row.efficiency = {.compute = 8, .memory = 1.05};
  row.supports = [](const Call& /*call*/) {
    return active_target() >= Target::avx512_dot ? nullptr : "the CPU has no bf16 dot product";
  };
  return row;
}

std::vector<experimental::Tiling> BlockedProduct::tilings() {
  return {{1026, 64, 1024}, {1026, 128, 256}, {1026, 256, 256}, {1026, 256, 512}, {258, 128, 512}};
}

struct BlockedProduct::Block {
  std::int64_t product, row, rows, strip, strips;
  RowsView left;  ///< From `row` on.
};

/// One strip of a block, in the stretch of K at hand.
struct BlockedProduct::Lane {
  Piece piece;
  Words right;
  std::optional<RowsView> start;
  RowsView sums;
  std::optional<RowsView> result;
};

BlockedProduct::BlockedProduct(const Call& call, const Shape& shape)
    : Job(call),
      shape_(shape),
      on_tiles_(active_target() == Target::amx && size_of(shape.operand) < 4),
      limits_(call.tiling.rows != 0 ? call.tiling
              : on_tiles_           ? kTileBlock
                                    : kUsualBlock),
      sum_dtype_(ops::sum_dtype(shape.operand)),
      word_bytes_(element_bytes(sum_dtype_)),
      in_a_word_(word_bytes_ / element_bytes(shape.operand)),
      strips_(ceil_div(shape.columns, kStripColumns)),
      depth_at_once_(choose_depth()),
      // The extra cache line keeps rows from sharing cache sets.
      staged_stride_(round_up(shape.depth, 16 * in_a_word_) + 16 * in_a_word_) {
  // Tiles need rows that are padded, and load aligned ones twice as fast.
  if (on_tiles_) shape_.left_is_ready = false;
  const std::int64_t row_bytes =
      shape_.left_is_ready ? 0 : staged_stride_ / in_a_word_ * word_bytes_;
  const std::int64_t tiles = kMostStagedBytes / (row_bytes + 1) / tile_rows_ + 1;
  most_rows_ = std::min<std::int64_t>({shape.rows, limits_.rows, tiles * tile_rows_});
  blocks_staged_ = std::min(tiles * tile_rows_ / most_rows_,
                            shape.products * ceil_div(shape.rows, most_rows_) + 1);
  staged_ = reserve<std::byte>(blocks_staged_ * most_rows_ * row_bytes);
  const std::int64_t width = std::min(most_strips(), strips_) * kStripColumns * word_bytes_;
  right_ = reserve_per_worker<std::byte>(depth_at_once_ / in_a_word_ * width);
  sums_ = reserve_per_worker<std::byte>(most_rows_ * width);
  starts_ = reserve_per_worker<std::byte>(most_rows_ * word_bytes_ + width);
}

std::int64_t BlockedProduct::choose_depth() const {
  // A piece holds whole blocks of any quantised format.
  const std::int64_t most = limits_.depth * in_a_word_ * 4 / word_bytes_;
  const std::int64_t depth = std::max<std::int64_t>(shape_.depth, 1);
  return round_up(even_blocks(depth, most + most / 4, std::min<std::int64_t>(most, kLongestBlock)),
                  2 * in_a_word_);
}

std::int64_t BlockedProduct::choose_rows(std::int64_t rows) const {
  // Few strips are shared out by rows, although each thread then readies them for itself.
  const std::int64_t tasks = shape_.products * ceil_div(strips_, least_strips());
  std::int64_t parts = ceil_div(rows, most_rows_);
  while (parts < rows / 32 && !shares_evenly(parts * tasks, threads())) ++parts;
  return std::min(round_up(ceil_div(rows, parts), tile_rows_), most_rows_);
}

RowsView BlockedProduct::staged(std::int64_t slot) const {
  return {Line{staged_, shape_.operand}.shifted(slot * staged_stride_), staged_stride_};
}

void BlockedProduct::stage(std::int64_t product, std::int64_t row, std::int64_t rows,
                           const RowsView& to) const {
  for (std::int64_t i = 0; i < rows; ++i) {
    // Zeros fill the last word, and the last tile.
    std::fill(to[i].from(shape_.depth).data,
              to[i].from(round_up(shape_.depth, 16 * in_a_word_)).data, std::byte{});
    if (!shape_.left_is_transposed) copy_left(product, row + i, to[i]);
  }
  if (!shape_.left_is_transposed || rows <= 0) return;
  const Line from = left_in_place(product)[row];
  move_kernels(size_of(shape_.operand))
      .transpose(to.first.data, to.stride, from.data, from.stride, shape_.depth, rows);
}

void BlockedProduct::multiply_rows(std::int64_t rows) const {
  if (rows == 0) return;
  const std::int64_t block_rows = choose_rows(rows);
  const std::int64_t row_blocks = ceil_div(rows, block_rows);
  const std::int64_t all_blocks = shape_.products * row_blocks;
  const std::int64_t at_once =
      shape_.left_is_ready ? all_blocks : blocks_staged_ * most_rows_ / block_rows;
  const std::int64_t group_rows = shape_.left_is_transposed ? kTransposedRows : 1;
  const std::int64_t groups = ceil_div(block_rows, group_rows);

  for (std::int64_t first = 0; first < all_blocks; first += at_once) {
    const std::int64_t blocks = std::min(at_once, all_blocks - first);
    const auto stage_group = [&](std::int64_t index, int /*worker*/) {
      const std::int64_t block = first + index / groups;
      const std::int64_t within = index % groups * group_rows;
      const std::int64_t row = block % row_blocks * block_rows + within;
      stage(block / row_blocks, row, std::min({group_rows, block_rows - within, rows - row}),
            staged(index / groups * block_rows + within));
    };
    if (!shape_.left_is_ready) {
      parallel_for_each(threads(), blocks * groups, grain_for(group_rows * shape_.depth),
                        stage_group);
    }

    const auto run_tasks = [&](std::int64_t task, std::int64_t end, int worker) {
      while (task < end) {
        const std::int64_t index = first + task / strips_;
        Block block{index / row_blocks, index % row_blocks * block_rows, 0, task % strips_, 0, {}};
        block.rows = std::min(block_rows, rows - block.row);
        block.strips = std::min({most_strips(), strips_ - block.strip, end - task});
        block.left = shape_.left_is_ready ? left_in_place(block.product)
                                          : staged(task / strips_ * block_rows);
        if (shape_.left_is_ready) block.left = block.left.from(block.row);
        compute(block, worker);
        task += block.strips;
      }
    };
    const std::int64_t tasks = blocks * strips_;
    const std::int64_t enough = grain_for(block_rows * std::max(shape_.depth, kStripColumns) * 8);
    parallel_for(threads(), tasks,
                 std::max({enough, least_strips(),
                           std::min(most_strips(), tasks / (4 * std::int64_t{threads()}))}),
                 run_tasks);
  }
}

void BlockedProduct::compute(const Block& block, int worker) const {
  std::array<Lane, kMostStrips> lanes;
  const std::span own = std::span(lanes).first(block.strips);
  const Line starts{starts_[worker], sum_dtype_};
  for (std::int64_t i = 0; i < block.strips; ++i) {
    Lane& lane = own[i];
    const std::int64_t strip = block.strip + i;
    lane.piece = {block.product, strip, 0, 0,
                  std::min(kStripColumns, shape_.columns - strip * kStripColumns)};
    // Starts that belong to the rows serve all strips.
    const bool shared = i > 0 && (!own[0].start || own[0].start->first.stride == 0);
    lane.start = shared ? own[0].start
                        : start(lane.piece, block.row, block.rows, starts.from(i * kStripColumns));
    lane.sums = {Line{sums_[worker], sum_dtype_}.from(i * block.rows * kStripColumns),
                 kStripColumns};
    lane.result = result_in_place(lane.piece);
  }
  const std::int64_t piece_bytes = depth_at_once_ / in_a_word_ * kStripColumns * word_bytes_;
  // Short tiles go several at a time, to share what a pass costs.
  const std::int64_t together =
      on_tiles_ ? tile_rows_
                : tile_rows_ * std::clamp<std::int64_t>(768 * in_a_word_ / depth_at_once_, 1, 6);
  amx::Tiles tiles;
  for (std::int64_t k = 0; k == 0 || k < shape_.depth; k += depth_at_once_) {
    for (Lane& lane : own) {
      lane.piece.k = k;
      lane.piece.depth = std::min(depth_at_once_, shape_.depth - k);
      lane.right =
          ready_right(lane.piece, right_[worker] + (&lane - own.data()) * piece_bytes, worker);
    }
    const RowsView left{block.left.first.from(k), block.left.stride};
    for (std::int64_t row = 0; row < block.rows; row += together) {
      const std::int64_t rows = std::min(together, block.rows - row);
      // The hardware fetches the rest of a row, once it has seen its start.
      prefetch_rows(left.from(row + rows), std::min(rows, block.rows - row - rows),
                    32 * in_a_word_);
      for (const Lane& lane : own) pass(block, lane, row, rows, tiles);
    }
  }
}

void BlockedProduct::pass(const Block& block, const Lane& lane, std::int64_t row, std::int64_t rows,
                          amx::Tiles& tiles) const {
  const Piece& piece = lane.piece;
  const bool last = piece.k + piece.depth == shape_.depth;
  const bool in_place = last && lane.result && lane.result->first.dtype == sum_dtype_;
  // Sums that no other stretch needs all pass through the same few lines.
  const bool fleeting = last && piece.k == 0;
  const RowsView to =
      in_place ? lane.result->from(block.row + row) : lane.sums.from(fleeting ? 0 : row);
  const RowsView* from = piece.k > 0 ? &lane.sums : lane.start ? &*lane.start : nullptr;
  if (last && lane.result) prefetch_rows(lane.result->from(block.row + row), rows, kStripColumns);
  if (!fleeting) prefetch_rows(lane.sums.from(row + rows), rows, kStripColumns);
  // Divisions by a variable would take as long as a short tile.
  const int shift = std::countr_zero(static_cast<std::uint64_t>(in_a_word_));
  with_word_type(shape_.operand, [&]<class Word>(Word) {
    const Product<Word> product{
        .rows = rows,
        .columns = round_up(piece.columns,
                            on_tiles_ || std::is_enum_v<Word> ? kStripColumns : kPanelColumns),
        .depth = (piece.depth + in_a_word_ - 1) >> shift,
        .a = block.left[row].from(piece.k).template as<Word>(),
        .a_row_stride = block.left.stride >> shift,
        .b = reinterpret_cast<const Word*>(lane.right.data),
        .b_depth_stride = lane.right.depth_stride,
        .b_panel_stride = lane.right.panel_stride,
        .c = to.first.template as<SumOf<Word>>(),
        .c_row_stride = to.stride,
        .start = from ? (*from)[row].template as<SumOf<Word>>() : nullptr,
        .start_row_stride = from ? from->stride : 0,
        .start_column_stride = from ? from->first.stride : 0};
    if constexpr (!std::is_floating_point_v<Word>) {
      if (on_tiles_) return amx::multiply(product, tiles);
    }
    multiply(product);
  });
  if (!last || in_place) return;
  if (lane.result) {
    write_rows(to, lane.result->from(block.row + row), rows, kStripColumns);
  } else {
    finish(piece, block.row + row, rows, to.first);
  }
}

BlockedProduct::Words BlockedProduct::words_of(const Line& elements, std::int64_t depth,
                                               std::byte* buffer) const {
  if (in_a_word_ == 1) {
    if (elements.data != buffer) convert(elements, {buffer, shape_.operand}, depth * kStripColumns);
    return {buffer};
  }
  const std::int64_t words = ceil_div(depth, in_a_word_);
  const int size = static_cast<int>(size_of(elements.dtype));
  std::fill(elements.from(depth * kStripColumns).data,
            elements.from(words * in_a_word_ * kStripColumns).data, std::byte{});
  strip_kernels().interleave({elements.data, kStripColumns * size}, words, size, flip(),
                             reinterpret_cast<std::uint32_t*>(buffer));
  return {buffer};
}

}  // namespace stoker::cpu
