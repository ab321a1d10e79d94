#include "backends/cpu/amx/int8.hpp"

#include <cstring>
#include <span>

#include "backends/cpu/simd/target.hpp"
#include "ops/quant.hpp"
#ifdef __x86_64__
#include "backends/cpu/amx/instructions.hpp"
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/amx/int8.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/int8-inl.hpp"

#if HWY_TARGET == HWY_AVX3_ZEN4
HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using amx::kBlockRows;
using amx::kLeft;
using amx::kPassColumns;
using amx::kPassPanels;
using amx::kRight;
using amx::kSums;
using amx::kTileRows;

// A block of 32 weights is one product of tiles. In a longer block each value is multiplied by its
// step, and split into a low and a high byte. Each of those planes is then summed over the whole
// block, which takes half the products and a quarter of the stores that its groups would.
template <class Block>
constexpr bool kIsLong = Block::kWeights > 32;
template <class Block>
constexpr int kTileDepth = kIsLong<Block> ? amx::kTileRowBytes : Block::kWeights;
template <class Block>
constexpr int kTilesDeep = Block::kWeights / kTileDepth<Block>;

/// One block of 32 rows.
template <class Block>
struct alignas(64) RowGroup {
  std::int8_t codes[kTilesDeep<Block>][kBlockRows][kTileDepth<Block>];
  struct {
    [[no_unique_address]] Optional<Block::kAffine, std::int32_t[Block::kPairs]> sums;
    float scale;
  } rows[kBlockRows];
};

template <class Block>
void place_row(const std::byte* entries, std::int64_t blocks, std::byte* group, std::int64_t row) {
  auto* to = reinterpret_cast<RowGroup<Block>*>(group);
  for (const auto& from : std::span(reinterpret_cast<const Entry<Block>*>(entries), blocks)) {
    for (int i = 0; i < kTilesDeep<Block>; ++i) {
      std::memcpy(to->codes[i][row], from.codes + i * kTileDepth<Block>, kTileDepth<Block>);
    }
    if constexpr (Block::kAffine) std::memcpy(to->rows[row].sums, from.sums, sizeof(from.sums));
    to->rows[row].scale = from.scale;
    ++to;
  }
}

/// One block of a panel.
template <class Block>
struct alignas(64) Panel {
  std::int32_t planes[kIsLong<Block> ? 2 : 1][Block::kWeights / 4][kPanelColumns];
  Scales<Block> scales;

  HWY_INLINE void unpack(const PanelFormat& format, BlockColumns from) {
    scales.unpack(format, from);
#pragma GCC unroll 1
    for (int first = 0; first < Block::kWeights; first += 32) {
      const WordRow* rows = from.rows_from(format, first);
      STOKER_UNROLL
      for (int quad = 0; quad < 8; ++quad) {
        put(first / 4 + quad, from.values(format, rows, quad), format.zero,
            first / Block::kGroup + quad / Block::kGroupQuads);
      }
    }
  }

  HWY_INLINE void put(int quad, Words values, int zero, int group) {
    if constexpr (kIsLong<Block>) {
      Words step = splat(1);
      if constexpr (Block::kHasSteps) step = scales.steps[group] & splat(0xff);
      const auto scaled = [&](Words steps) STOKER_INLINE {
        const auto product = dot_byte_pairs(values, steps | hn::ShiftLeft<16>(steps));
        if (zero == 0) return as<std::uint16_t>(product);
        const Words zeros = splat_word(quant::in_each_byte(zero));
        return as<std::uint16_t>(product - dot_byte_pairs(zeros, steps | hn::ShiftLeft<16>(steps)));
      };
      const auto even = scaled(step);
      const auto odd = scaled(hn::ShiftLeft<8>(step));
      const auto low_byte = splat<std::uint16_t>(0xff);
      store(as<std::int32_t>(hn::OrAnd(hn::ShiftLeft<8>(odd), even, low_byte)), planes[0][quad]);
      store(as<std::int32_t>(hn::OrAnd(hn::ShiftRight<8>(even), odd, hn::Not(low_byte))),
            planes[1][quad]);
    } else {
      const auto zeros = splat(static_cast<std::uint8_t>(zero));
      store(as<std::int32_t>(as<std::uint8_t>(values) - zeros), planes[0][quad]);
    }
  }
};

/// What fills the four tiles of sums: two tiles of rows, times two panels or a panel's two planes.
/// `kBlocks` blocks are added to the totals together, which saves loading and storing those.
template <class Block, int kBlocks>
struct Square {
  using Sums = std::int32_t[2][kBlockRows][kPanelColumns];

  const RowGroup<Block>* x = nullptr;
  const Panel<Block>* w = nullptr;
  float* totals = nullptr;
  Sums* sums = nullptr;

  /// Calls `between(step, part)` after each product, so that the vector units work meanwhile.
  template <class Between>
  HWY_INLINE void multiply(int block, const Between& between) const {
    using Low = std::conditional_t<kIsLong<Block>, std::uint8_t, std::int8_t>;
    constexpr int kDepth = kTileDepth<Block>;
    const Panel<Block>* panels = w + block * kPassPanels;
    amx::clear<kSums>();
    amx::clear<kSums + 1>();
    amx::clear<kSums + 2>();
    amx::clear<kSums + 3>();
#pragma GCC unroll 1
    for (int i = 0; i < kTilesDeep<Block>; ++i) {
      const int step = block * kTilesDeep<Block> + i;
      amx::load<kLeft>(x[block].codes[i][0], kDepth);
      amx::load<kRight>(panels->planes[0][i * kDepth / 4]);
      amx::multiply_add<kSums, kLeft, kRight, std::int8_t, Low>();
      between(step, 0);
      amx::load<kRight + 1>(kIsLong<Block> ? panels->planes[kIsLong<Block>][i * kDepth / 4]
                                           : panels[1].planes[0][0]);
      amx::multiply_add<kSums + 1, kLeft, kRight + 1, std::int8_t>();
      between(step, 1);
      amx::load<kLeft + 1>(x[block].codes[i][kTileRows], kDepth);
      amx::multiply_add<kSums + 2, kLeft + 1, kRight, std::int8_t, Low>();
      between(step, 2);
      amx::multiply_add<kSums + 3, kLeft + 1, kRight + 1, std::int8_t>();
      between(step, 3);
    }
    amx::store<kSums>(sums[block][0][0]);
    amx::store<kSums + 1>(sums[block][1][0]);
    amx::store<kSums + 2>(sums[block][0][kTileRows]);
    amx::store<kSums + 3>(sums[block][1][kTileRows]);
  }

  template <int kCount>
  HWY_INLINE void add_to_totals(int first) const {
    STOKER_UNROLL
    for (int panel = 0; panel < (kIsLong<Block> ? 1 : kPassPanels); ++panel) {
      float* column = totals + first * kPassColumns + panel * kPanelColumns;
      Floats held[kCount];
      STOKER_UNROLL
      for (int i = 0; i < kCount; ++i) held[i] = load(column + i * kPassColumns);
      STOKER_UNROLL
      for (int block = 0; block < kBlocks; ++block) {
        const Scales<Block> scales = w[block * kPassPanels + panel].scales;
        STOKER_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const int row = first + i;
          Words sum = load(sums[block][panel][row]);
          if constexpr (kIsLong<Block>) sum += hn::ShiftLeft<8>(load(sums[block][1][row]));
          held[i] = scales.add_block(sum, x[block].rows[row], held[i]);
        }
      }
      STOKER_UNROLL
      for (int i = 0; i < kCount; ++i) store(held[i], column + i * kPassColumns);
    }
  }
};

/// Of the pass's blocks from `first` to `end`, which are a multiple of `kBlocks`.
template <class Block, int kBlocks>
HWY_NOINLINE void multiply_staged(const amx::Int8Pass& pass, std::int64_t first, std::int64_t end) {
  using Own = Square<Block, kBlocks>;
  constexpr int kPartRows = kBlockRows / 4 / kTilesDeep<Block> / kBlocks;
  constexpr int kSquares = kIsLong<Block> ? kPassPanels : 1;
  if (first == end) return;
  alignas(64) typename Own::Sums sums[2][kBlocks];
  amx::Lookahead ahead(first == 0 ? pass.upcoming : amx::Upcoming{},
                       pass.groups * end * kSquares * kTilesDeep<Block>);
  const auto* w = reinterpret_cast<const Panel<Block>*>(pass.staging);
  Own done;
  for (std::int64_t group = 0; group < pass.groups; ++group) {
    const auto* x = reinterpret_cast<const RowGroup<Block>*>(pass.rows) + group * pass.blocks;
    float* totals = pass.totals + group * kBlockRows * kPassColumns;
    if (pass.is_first && first == 0) std::fill_n(totals, kBlockRows * kPassColumns, 0.0F);
    for (std::int64_t block = first; block < end; block += kBlocks) {
#pragma GCC unroll 1
      for (int panel = 0; panel < kSquares; ++panel) {
        const Own square{x + block, w + block * kPassPanels + panel, totals + panel * kPanelColumns,
                         sums[done.sums == sums[0] ? 1 : 0]};
#pragma GCC unroll 1
        for (int i = 0; i < kBlocks; ++i) {
          square.multiply(i, [&](int step, int part) STOKER_INLINE {
            if (part == 0) ahead.step();
            if (done.x != nullptr)
              done.template add_to_totals<kPartRows>((4 * step + part) * kPartRows);
          });
        }
        done = square;
      }
    }
  }
  for (int row = 0; row < kBlockRows; ++row) done.template add_to_totals<1>(row);
}

template <Format kFormat>
void multiply(const amx::Int8Pass& pass, amx::Tiles& tiles) {
  using Block = ShapeOf<kFormat>;
  auto* w = reinterpret_cast<Panel<Block>*>(pass.staging);
  for (std::uint64_t i = 0; i < kPassPanels * static_cast<std::uint64_t>(pass.blocks); ++i) {
    const int column = static_cast<int>(i % kPassPanels) * kPanelColumns;
    w[i].unpack(kPanelFormat<kFormat>, columns_of<kFormat>(pass.panels, i / kPassPanels, column));
  }
  tiles.shape(kBlockRows, kTileDepth<Block>);
  // Four at a time were slower than one.
  const std::int64_t paired = kIsLong<Block> ? 0 : pass.blocks / 2 * 2;
  if constexpr (!kIsLong<Block>) multiply_staged<Block, 2>(pass, 0, paired);
  multiply_staged<Block, 1>(pass, paired, pass.blocks);
}

void write_row(const float* totals, std::int64_t stride, std::int64_t passes, float* out,
               bool past_cache) {
  for (std::int64_t pass = 0; pass < passes; ++pass) {
    for (int column = 0; column < kPassColumns; column += kPanelColumns) {
      store(load(totals + pass * stride * kPassColumns + column),
            out + pass * kPassColumns + column, past_cache);
    }
  }
}

/// A pass's panels take some 18 KB of L1.
template <Format kFormat, class Block = ShapeOf<kFormat>>
constexpr amx::Int8Kernels kTileKernels{.stretch = kIsLong<Block> ? 1 : 16,
                                        .group_bytes = sizeof(RowGroup<Block>),
                                        .staging_bytes = kPassPanels * sizeof(Panel<Block>),
                                        .place_row = place_row<Block>,
                                        .multiply = multiply<kFormat>,
                                        .write_row = write_row};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace stoker::cpu::amx {

const Int8Kernels& int8_kernels(Format format) {
  return *ops::for_format(format, []<Format kFormat>() -> const Int8Kernels* {
    return HWY_CHOOSE_AVX3_ZEN4(kTileKernels<kFormat>);
  });
}

}  // namespace stoker::cpu::amx
#endif
