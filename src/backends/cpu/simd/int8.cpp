#include "backends/cpu/simd/int8.hpp"

#include <bit>
#include <cstring>
#include <variant>

#include "backends/cpu/simd/target.hpp"
#include "ops/quant.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/int8.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/byte_dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using Floats = Vector<float>;

// A tile has a register for each dot product. 4 x 2 leave half of 16 for operands; 6 x 2 leave
// enough of 32 for the totals as well. Where those do not fit, they cost a load and a store a
// block.
constexpr int kTileRows = kHas32Registers ? 6 : 4;
constexpr int kTileVectors = 2;

/// All of a format that its arithmetic depends on. Formats that agree in it share their tiles.
template <int kWeightCount, int kGroupWeights, bool kStepped, bool kOffset, class DotKind>
struct Shape {
  static constexpr int kWeights = kWeightCount;
  static constexpr int kGroup = kGroupWeights;
  static constexpr int kGroups = kWeights / kGroup;
  static constexpr int kGroupQuads = kGroup / 4;
  static constexpr bool kHasSteps = kStepped;
  static constexpr bool kAffine = kOffset;
  static constexpr int kPairs = (kGroups + 1) / 2;
  using Dot = DotKind;
};

template <Format kFormat>
using ShapeOf =
    Shape<ops::kLayout<kFormat>.weights, ops::kLayout<kFormat>.group,
          ops::kLayout<kFormat>.has_steps(), ops::kLayout<kFormat>.affine, ByteDot<kFormat>>;

/// A member that only some formats have.
template <bool kPresent, class T>
using Optional = std::conditional_t<kPresent, T, std::monostate>;

/// One block of one row of activations: x is about scale * code.
template <class Block>
struct Entry {
  std::int8_t codes[Block::kWeights];
  /// For each group, the first value of its dot product. In an affine format those are 0, and here
  /// instead are the sums of the groups' codes, paired as `Scales::pairs` are if there are several.
  std::int32_t sums[Block::kAffine ? Block::kPairs : Block::kGroups];
  float scale;

  HWY_INLINE Words quad(int group, int index) const {
    std::int32_t word = 0;
    std::memcpy(&word, codes + group * Block::kGroup + 4 * index, sizeof(word));
    return splat(word);
  }
  HWY_INLINE Words start(int group) const { return splat(Block::kAffine ? 0 : sums[group]); }
};

/// NaN if there is one, since its bits are the largest.
template <int kCount>
HWY_INLINE float largest_magnitude(const float* x) {
  Words largest = splat(0);
  STOKER_UNROLL
  for (int i = 0; i < kCount; i += kWordLanes) {
    largest = hn::Max(largest, as<std::int32_t>(hn::Abs(load(x + i))));
  }
  return std::bit_cast<float>(hn::ReduceMax(kTag<std::int32_t>, largest));
}

/// The sums of the codes in the low and in the high halves of the quads.
struct HalfSums {
  int low;
  int high;
};

template <int kCount>
HWY_INLINE HalfSums round_group(const float* x, float per_step, std::int8_t* codes) {
  constexpr hn::Rebind<std::int8_t, hn::ScalableTag<float>> kByteTag;
  Words sums = splat(0);
  STOKER_UNROLL
  for (int i = 0; i < kCount; i += kWordLanes) {
    const Words rounded = hn::NearestInt(load(x + i) * splat(per_step));
    hn::StoreU(hn::DemoteTo(kByteTag, rounded), kByteTag, codes + i);
    sums += rounded;
  }
  // One reduction finds both, with the high sum in the upper 16 bits.
  const Words shifts = hn::Dup128VecFromValues(kTag<std::int32_t>, 0, 0, 16, 16);
  const std::int32_t both = hn::ReduceSum(kTag<std::int32_t>, sums << shifts);
  const int low = static_cast<std::int16_t>(both);
  return {low, (both - low) >> 16};
}

template <class Block>
void round_row(const float* x, std::int64_t blocks, int zero, std::byte* entries,
               std::int64_t rows) {
  auto* entry = reinterpret_cast<Entry<Block>*>(entries);
  for (std::int64_t index = 0; index < blocks; ++index, x += Block::kWeights, entry += rows) {
    const float largest = largest_magnitude<Block::kWeights>(x);
    const float per_step = largest > 0x1p-120F ? 127 / largest : 0;
    entry->scale = largest / 127;
    int totals[Block::kGroups];
#pragma GCC unroll 1
    for (int group = 0; group < Block::kGroups; ++group) {
      const int first = group * Block::kGroup;
      const auto [low, high] =
          round_group<Block::kGroup>(x + first, per_step, entry->codes + first);
      totals[group] = low + high;
      if constexpr (!Block::kAffine)
        entry->sums[group] = Block::Dot::start(-zero * low, -zero * high);
    }
    if constexpr (Block::kAffine && Block::kHasSteps) {
      for (int pair = 0; pair < Block::kPairs; ++pair) {
        const int group = pair / 2 * 4 + pair % 2;
        entry->sums[pair] = pair_of(totals[group], totals[group + 2]);
      }
    } else if constexpr (Block::kAffine) {
      entry->sums[0] = totals[0];
    }
  }
}

/// The scales of a block's columns, ready for use.
template <class Block>
struct Scales {
  Floats d;
  [[no_unique_address]] Optional<Block::kHasSteps, Words[Block::kGroups]> steps;
  [[no_unique_address]] Optional<Block::kAffine, Floats> m;
  /// The offset steps of groups 0 and 2, 1 and 3, 4 and 6, ...
  [[no_unique_address]] Optional<Block::kAffine && Block::kHasSteps, Words[Block::kPairs]> pairs;

  HWY_INLINE void unpack(const PanelFormat& format, BlockColumns columns) {
    d = columns.d(format);
    if constexpr (Block::kAffine) m = columns.m(format);
    if constexpr (Block::kHasSteps) {
      unrolled<Block::kGroups / 4, 1>([&](int quad, int) STOKER_INLINE {
        const Words four = columns.steps(format, quad);
        unrolled<4, 1>([&](int i, int) STOKER_INLINE {
          steps[4 * quad + i] =
              Block::Dot::prepare_step(byte_of(four, i) - splat(format.steps.zero));
        });
        if constexpr (Block::kAffine) {
          const Words offsets = columns.steps(format, Block::kGroups / 4 + quad);
          pairs[2 * quad] = offsets & splat(0x00ff00ff);
          pairs[2 * quad + 1] = hn::ShiftRight<8>(offsets) & splat(0x00ff00ff);
        }
      });
    }
  }

  /// `total` plus this block's part, given the integer sum over its groups.
  HWY_INLINE Floats add_block(Words sum, const Entry<Block>& x, Floats total) const {
    const Floats product = hn::ConvertTo(kTag<float>, sum);
    if constexpr (!Block::kAffine) {
      return hn::MulAdd(product, d * splat(x.scale), total);
    } else if constexpr (Block::kHasSteps) {
      Words offset = splat(0);
      STOKER_UNROLL
      for (int pair = 0; pair < Block::kPairs; ++pair) {
        offset += dot_pairs(pairs[pair], splat(x.sums[pair]));
      }
      const Floats both = hn::MulSub(product, d, hn::ConvertTo(kTag<float>, offset) * m);
      return hn::MulAdd(both, splat(x.scale), total);
    } else {
      const Floats both = hn::MulAdd(product, d, hn::ConvertTo(kTag<float>, splat(x.sums[0])) * m);
      return hn::MulAdd(both, splat(x.scale), total);
    }
  }
};

template <Format kFormat>
HWY_INLINE BlockColumns columns_of(Strip strip, std::int64_t index, int column) {
  return {
      strip.panel<std::byte>(column / kPanelColumns) + index * kPanelFormat<kFormat>.place.bytes,
      column % kPanelColumns};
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
  HWY_INLINE Words codes(int span, int quad) const {
    const WordRow* rows = columns.rows_from(kFrom, 0) + span * kSpanRows;
    if (columns.column == 0 && quad < kSpanRows) prefetch_past(rows[quad]);
    return Block::Dot::prepare(columns.values(kFrom, rows, quad));
  }
};

/// A block's columns, unpacked once for many rows.
template <class Block>
struct StagedColumns {
  static constexpr int kSpanGroups = 1;

  Words quads[Block::kWeights / 4];
  Scales<Block> scales;

  HWY_INLINE void unpack(const PanelFormat& format, BlockColumns from) {
    scales.unpack(format, from);
#pragma GCC unroll 1
    for (int first = 0; first < Block::kWeights; first += 32) {
      const WordRow* rows = from.rows_from(format, first);
      STOKER_UNROLL
      for (int quad = 0; quad < 8; ++quad) {
        quads[first / 4 + quad] = Block::Dot::prepare(from.values(format, rows, quad));
      }
    }
  }
  HWY_INLINE Words codes(int span, int quad) const {
    return quads[span * Block::kGroupQuads + quad];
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
    STOKER_UNROLL
    for (int in_span = 0; in_span < Columns::kSpanGroups; ++in_span) {
      const int group = span * Columns::kSpanGroups + in_span;
      Words dots[kRows][kVectors];
      unrolled<kRows, kVectors>([&](int r, int v)
                                    STOKER_INLINE { dots[r][v] = x[r].start(group); });
      STOKER_UNROLL
      for (int quad = 0; quad < Block::kGroupQuads; ++quad) {
        unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
          const Words codes = w[v].codes(span, in_span * Block::kGroupQuads + quad);
          dots[r][v] = pinned(Dot::add(dots[r][v], codes, x[r].quad(group, quad)));
        });
      }
      unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
        if constexpr (Block::kHasSteps) {
          sums[r][v] += Dot::finish(dots[r][v], w[v].scales.steps[group]);
        } else {
          sums[r][v] += Dot::finish(dots[r][v]);
        }
      });
    }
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
