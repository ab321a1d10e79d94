#include "backends/cpu/simd/int8.hpp"

#include "backends/cpu/simd/target.hpp"
#include "ops/quant.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/int8.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/int8-inl.hpp"
#include "backends/cpu/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

// A tile has a register for each dot product. 4 x 2 leave half of 16 for operands; 6 x 2 leave
// enough of 32 for the totals as well. Where those do not fit, they cost a load and a store a
// block.
constexpr int kTileRows = kHas32Registers ? 6 : 4;
constexpr int kTileVectors = 2;

/// The largest magnitude in each lane, as bits. NaN if there is one, since its bits are the
/// largest.
template <int kCount>
HWY_INLINE Words largest_magnitudes(const float* x) {
  Words largest = as<std::int32_t>(hn::Abs(load(x)));
  STOKER_UNROLL
  for (int i = kWordLanes; i < kCount; i += kWordLanes) {
    largest = hn::Max(largest, as<std::int32_t>(hn::Abs(load(x + i))));
  }
  return largest;
}

/// Gives lanes whose sum is that of the codes in the low halves of the quads, plus 2^16 times that
/// of the high halves.
template <int kCount, int kAheadBytes>
HWY_INLINE Words round_group(const float* x, Floats per_step, std::int8_t* codes) {
  Words sums = splat(0);
  STOKER_UNROLL
  for (int i = 0; i < kCount; i += kWordLanes) {
    fetch_ahead(x, i, kAheadBytes);
    const Words rounded = hn::NearestInt(load(x + i) * per_step);
    hn::StoreU(hn::DemoteTo(kNarrowTag<std::int8_t>, rounded), kNarrowTag<std::int8_t>, codes + i);
    sums += rounded;
  }
  return sums << hn::Dup128VecFromValues(kTag<std::int32_t>, 0, 0, 16, 16);
}

/// Up to a vector's worth of blocks, so that each reduction and division serves them all.
template <class Block>
HWY_INLINE void round_blocks(const float* x, std::int64_t count, int zero, Entry<Block>* entries,
                             std::int64_t rows) {
  constexpr int kBytes = kWordLanes * Block::kWeights * sizeof(float);
  RowVectors<std::int32_t> parts;
  for (std::int64_t i = 0; i < count; ++i) {
    parts[i] = largest_magnitudes<Block::kWeights>(x + i * Block::kWeights);
  }
  const Floats largest = as<float>(parts.maxima());
  const Lanes<float> scales(largest / splat(127.0F));
  const Lanes<float> per_step(
      hn::IfThenElseZero(largest > splat(0x1p-120F), splat(127.0F) / largest));

  std::int32_t sums[Block::kGroups][kWordLanes];
#pragma GCC unroll 1
  for (int group = 0; group < Block::kGroups; ++group) {
    const int first = group * Block::kGroup;
    for (std::int64_t i = 0; i < count; ++i) {
      parts[i] = round_group<Block::kGroup, kBytes>(
          x + i * Block::kWeights + first, per_step.splat(i), entries[i * rows].codes + first);
    }
    store(parts.sums(), sums[group]);
  }

  for (std::int64_t i = 0; i < count; ++i) {
    Entry<Block>& entry = entries[i * rows];
    entry.scale = scales.lanes[i];
    const auto low = [&](int group) -> int { return static_cast<std::int16_t>(sums[group][i]); };
    const auto high = [&](int group) { return (sums[group][i] >> 16) + (low(group) < 0); };
    const auto total = [&](int group) { return low(group) + high(group); };
    for (int slot = 0; slot < std::ssize(entry.sums); ++slot) {
      if constexpr (!Block::kAffine) {
        entry.sums[slot] = Block::Dot::start(-zero * low(slot), -zero * high(slot));
      } else if constexpr (Block::kHasSteps) {
        const int group = slot / 2 * 4 + slot % 2;
        entry.sums[slot] = pair_of(total(group), total(group + 2));
      } else {
        entry.sums[slot] = total(slot);
      }
    }
  }
}

template <class Block>
void round_row(const float* x, std::int64_t blocks, int zero, std::byte* entries,
               std::int64_t rows) {
  for (std::int64_t first = 0; first < blocks; first += kWordLanes) {
    round_blocks(x + first * Block::kWeights, std::min<std::int64_t>(blocks - first, kWordLanes),
                 zero, reinterpret_cast<Entry<Block>*>(entries) + first * rows, rows);
  }
}

// A span is the fewest groups whose codes take whole rows.

/// A block's columns, unpacked as they are used. The first columns prefetch for the whole panel.
template <Format kFormat>
struct StreamedColumns {
  using Block = ShapeOf<kFormat>;
  static constexpr const PanelFormat& kFrom = kPanelFormat<kFormat>;
  static constexpr int kSpanGroups = Block::kGroup * kFrom.codes.bits() % 32 == 0 ? 1 : 2;
  static constexpr int kSpanRows = kSpanGroups * Block::kGroup * kFrom.codes.bits() / 32;

  BlockColumns columns;
  Scales<Block> scales;

  HWY_INLINE void unpack(BlockColumns from) {
    columns = from;
    scales.unpack(kFrom, from);
    if (columns.column != 0) return;
    for (int at = 0; at < kFrom.place.codes; at += sizeof(WordRow)) prefetch_past(from.block + at);
  }
  HWY_INLINE Words codes(int plane, int span, int quad) const {
    const WordRow* rows = columns.rows_from(kFrom, 0) + span * kSpanRows;
    if (columns.column == 0 && plane == 0 && quad < kSpanRows) prefetch_past(rows[quad]);
    return Block::Dot::plane(columns.values(kFrom, rows, quad), plane);
  }
};

/// A block's columns, unpacked once for many rows.
template <class Block>
struct StagedColumns {
  static constexpr int kSpanGroups = 1;

  Words quads[Block::Dot::kPlanes][Block::kWeights / 4];
  Scales<Block> scales;

  HWY_INLINE void unpack(const PanelFormat& format, BlockColumns from) {
    scales.unpack(format, from);
#pragma GCC unroll 1
    for (int first = 0; first < Block::kWeights; first += 32) {
      const WordRow* rows = from.rows_from(format, first);
      unrolled<8, Block::Dot::kPlanes>([&](int quad, int plane) STOKER_INLINE {
        quads[plane][first / 4 + quad] = Block::Dot::plane(from.values(format, rows, quad), plane);
      });
    }
  }
  HWY_INLINE Words codes(int plane, int span, int quad) const {
    return quads[plane][span * Block::kGroupQuads + quad];
  }
};

/// Adds one block of `kRows` rows times `kVectors` vectors of columns to `totals`.
template <int kRows, int kVectors, class Block, class Columns>
HWY_INLINE void multiply_block(const Entry<Block>* x, const Columns* w,
                               Floats (*totals)[kVectors]) {
  using Dot = typename Block::Dot;
  Words sums[kRows][kVectors];
  unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE { sums[r][v] = splat(0); });
#pragma GCC unroll 1
  for (int span = 0; span < Block::kGroups / Columns::kSpanGroups; ++span) {
    unrolled<Columns::kSpanGroups, Dot::kPlanes>([&](int in_span, int plane) STOKER_INLINE {
      const int group = span * Columns::kSpanGroups + in_span;
      // Left alone, GCC keeps all the activations for the second plane, and spills the sums.
      if (plane > 0) asm volatile("" : : : "memory");
      Words dots[kRows][kVectors];
      unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
        dots[r][v] = plane == 0 ? x[r].start(group) : splat(0);
      });
      STOKER_UNROLL
      for (int quad = 0; quad < Block::kGroupQuads; ++quad) {
        unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
          const Words codes = w[v].codes(plane, span, in_span * Block::kGroupQuads + quad);
          dots[r][v] = pinned(Dot::add(dots[r][v], codes, x[r].quad(group, quad)));
        });
      }
      unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
        Words sum = Dot::finish(dots[r][v]);
        if constexpr (Block::kHasSteps) sum = Dot::finish(dots[r][v], w[v].scales.steps[group]);
        sums[r][v] += plane + 1 < Dot::kPlanes ? hn::ShiftLeft<4>(sum) : sum;
      });
    });
  }
  unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
    totals[r][v] = w[v].scales.add_block(sums[r][v], x[r], totals[r][v]);
  });
}

/// The four panels advance together, a cache line at a time. Taking a whole K-quant block from each
/// in turn leaves three streams idle, and reads a fifth slower.
template <Format kFormat>
void multiply_row(const std::byte* entries, Strip strip, std::int64_t blocks, float* out) {
  // SSE2 is bound by arithmetic, and would only take long to compile.
  constexpr int kVectors = HWY_TARGET == HWY_SSE2 ? 1 : kStripColumns / kWordLanes;
  const auto* x = reinterpret_cast<const Entry<ShapeOf<kFormat>>*>(entries);
#pragma GCC unroll 1
  for (int first = 0; first < kStripColumns; first += kVectors * kWordLanes) {
    Floats totals[1][kVectors];
    unrolled<1, kVectors>([&](int r, int v) STOKER_INLINE { totals[r][v] = splat(0.0F); });
    for (std::int64_t index = 0; index < blocks; ++index) {
      StreamedColumns<kFormat> w[kVectors];
      STOKER_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        w[v].unpack(columns_of<kFormat>(strip, index, first + v * kWordLanes));
      }
      multiply_block<1, kVectors>(x + index, w, totals);
    }
    unrolled<1, kVectors>([&](int r, int v)
                              STOKER_INLINE { store(totals[r][v], out + first + v * kWordLanes); });
  }
}

template <class Block>
HWY_NOINLINE void multiply_tile(const Entry<Block>* x, const StagedColumns<Block>* w,
                                std::int64_t blocks, std::int64_t rows, float* out,
                                std::int64_t out_stride) {
  Floats totals[kTileRows][kTileVectors];
  unrolled<kTileRows, kTileVectors>([&](int r, int v)
                                        STOKER_INLINE { totals[r][v] = splat(0.0F); });
  for (std::int64_t index = 0; index < blocks; ++index, x += kTileRows, w += kTileVectors) {
    multiply_block<kTileRows, kTileVectors>(x, w, totals);
  }
  unrolled<kTileRows, kTileVectors>([&](int r, int v) STOKER_INLINE {
    if (r < rows) store(totals[r][v], out + r * out_stride + v * kWordLanes);
  });
}

template <Format kFormat>
void multiply_tiles(const std::byte* entries, std::int64_t rows, Strip strip, std::int64_t blocks,
                    std::byte* staging, float* out, std::int64_t out_stride) {
  const auto* x = reinterpret_cast<const Entry<ShapeOf<kFormat>>*>(entries);
  auto* w = reinterpret_cast<StagedColumns<ShapeOf<kFormat>>*>(staging);
#pragma GCC unroll 1
  for (int first = 0; first < kStripColumns; first += kTileVectors * kWordLanes) {
    for (std::uint64_t i = 0; i < kTileVectors * static_cast<std::uint64_t>(blocks); ++i) {
      const int column = first + static_cast<int>(i % kTileVectors) * kWordLanes;
      w[i].unpack(kPanelFormat<kFormat>, columns_of<kFormat>(strip, i / kTileVectors, column));
    }
    for (std::int64_t row = 0; row < rows; row += kTileRows) {
      multiply_tile(x + row * blocks, w, blocks, rows - row, out + row * out_stride + first,
                    out_stride);
    }
  }
}

template <Format kFormat, class Block = ShapeOf<kFormat>>
constexpr Int8Kernels kKernels{.tile_rows = kTileRows,
                               .entry_bytes = sizeof(Entry<Block>),
                               .staging_bytes = kTileVectors * sizeof(StagedColumns<Block>),
                               .zero = kPanelFormat<kFormat>.zero,
                               .round_row = round_row<Block>,
                               .multiply_row = multiply_row<kFormat>,
                               .multiply_tiles = multiply_tiles<kFormat>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

const Int8Kernels& int8_kernels(Format format) {
  return *ops::for_format(
      format, []<Format kFormat>() { return &STOKER_FOR_ACTIVE_TARGET(kKernels<kFormat>); });
}

}  // namespace stoker::cpu
#endif
