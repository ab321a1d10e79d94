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

/// A member that only some formats have.
template <bool kPresent, class T>
using Optional = std::conditional_t<kPresent, T, std::monostate>;

/// One block of one row of activations: x is about scale * code.
template <class Block>
struct Entry {
  using Packed = PanelBlock<Block>;

  std::int8_t codes[Block::kWeights];
  /// For each group, the first value of its dot product. In an affine format those are 0, and here
  /// instead are the sums of the groups' codes, paired as `Scales::Offsets` are.
  std::int32_t sums[Packed::kAffine ? Packed::kGroups / 2 : Packed::kGroups];
  float scale;

  HWY_INLINE Words quad(int group, int index) const {
    std::int32_t word = 0;
    std::memcpy(&word, codes + group * Block::kGroup + 4 * index, sizeof(word));
    return splat(word);
  }
  HWY_INLINE Words start(int group) const { return splat(Packed::kAffine ? 0 : sums[group]); }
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
void round_row(const float* x, std::int64_t blocks, std::byte* entries, std::int64_t rows) {
  using Packed = PanelBlock<Block>;
  static_assert(!Packed::kAffine || Packed::kZero == 0);
  auto* entry = reinterpret_cast<Entry<Block>*>(entries);
  for (std::int64_t index = 0; index < blocks; ++index, x += Block::kWeights, entry += rows) {
    const float largest = largest_magnitude<Block::kWeights>(x);
    const float per_step = largest > 0x1p-120F ? 127 / largest : 0;
    entry->scale = largest / 127;
    int totals[Packed::kGroups];
    for (int group = 0; group < Packed::kGroups; ++group) {
      const int first = group * Block::kGroup;
      const auto [low, high] =
          round_group<Block::kGroup>(x + first, per_step, entry->codes + first);
      totals[group] = low + high;
      if constexpr (!Packed::kAffine) entry->sums[group] = ByteDot<Packed>::start(low, high);
    }
    if constexpr (Packed::kAffine) {
      for (int pair = 0; pair < Packed::kGroups / 2; ++pair) {
        const int group = pair / 2 * 4 + pair % 2;
        entry->sums[pair] = pair_of(totals[group], totals[group + 2]);
      }
    }
  }
}

/// The scales of a block's columns, ready for use.
template <class Block>
struct Scales {
  using Packed = PanelBlock<Block>;

  struct Offsets {
    Floats m;
    Words pairs[(Packed::kGroups + 1) / 2];  ///< Of groups 0 and 2, 1 and 3, 4 and 6, ...
  };

  Floats d;
  [[no_unique_address]] Optional<Packed::kHasSteps, Words[Packed::kGroups]> steps;
  [[no_unique_address]] Optional<Packed::kAffine, Offsets> offsets;

  HWY_INLINE void unpack(const BlockColumns<Block>& columns) {
    d = columns.d();
    if constexpr (Packed::kHasSteps) {
      STOKER_UNROLL
      for (int group = 0; group < Packed::kGroups; ++group) {
        steps[group] = ByteDot<Packed>::prepare_step(columns.step(group));
      }
    }
    if constexpr (Packed::kAffine) {
      offsets.m = columns.m();
      STOKER_UNROLL
      for (int pair = 0; pair < Packed::kGroups / 2; ++pair) {
        const Words quad = columns.offset_steps(pair / 2);
        offsets.pairs[pair] = hn::ShiftRightSame(quad, pair % 2 * 8) & splat(0x00ff00ff);
      }
    }
  }

  /// `total` plus this block's part, given the integer sum over its groups.
  HWY_INLINE Floats add_block(Words sum, const Entry<Block>& x, Floats total) const {
    const Floats product = hn::ConvertTo(kTag<float>, sum);
    if constexpr (Packed::kAffine) {
      Words offset = splat(0);
      STOKER_UNROLL
      for (int pair = 0; pair < Packed::kGroups / 2; ++pair) {
        offset += dot_pairs(offsets.pairs[pair], splat(x.sums[pair]));
      }
      const Floats both = hn::MulSub(product, d, hn::ConvertTo(kTag<float>, offset) * offsets.m);
      return hn::MulAdd(both, splat(x.scale), total);
    } else {
      return hn::MulAdd(product, d * splat(x.scale), total);
    }
  }
};

template <class Block>
HWY_INLINE BlockColumns<Block> columns_of(Strip strip, std::int64_t index, int column) {
  return {strip.panel<PanelBlock<Block>>(column / kPanelColumns) + index, column % kPanelColumns};
}

/// A block's columns, unpacked as they are used. The first columns prefetch for the whole panel.
template <class Block>
struct StreamedColumns {
  using Packed = PanelBlock<Block>;

  BlockColumns<Block> columns;
  Scales<Block> scales;

  HWY_INLINE void unpack(const BlockColumns<Block>& from) {
    columns = from;
    scales.unpack(from);
    if (columns.column != 0) return;
    prefetch_past(from.block);
    for (int row = 0; row < Packed::kStepRows; ++row) prefetch_past(from.block->words[row]);
  }
  HWY_INLINE Words codes(int group, int quad) const {
    if (columns.column == 0 && quad < Packed::kGroupRows) {
      prefetch_past(columns.rows_of(group)[quad]);
    }
    return ByteDot<Packed>::prepare(columns.codes(group, quad));
  }
};

/// A block's columns, unpacked once for many rows.
template <class Block>
struct StagedColumns {
  using Packed = PanelBlock<Block>;

  Words quads[Packed::kGroups][Packed::kGroupQuads];
  Scales<Block> scales;

  HWY_INLINE void unpack(const BlockColumns<Block>& from) {
    scales.unpack(from);
    for (int group = 0; group < Packed::kGroups; ++group) {
      STOKER_UNROLL
      for (int quad = 0; quad < Packed::kGroupQuads; ++quad) {
        quads[group][quad] = ByteDot<Packed>::prepare(from.codes(group, quad));
      }
    }
  }
  HWY_INLINE Words codes(int group, int quad) const { return quads[group][quad]; }
};

/// Adds one block of `kRows` rows times `kVectors` vectors of columns to `totals`.
template <int kRows, int kVectors, class Block, class Columns>
HWY_INLINE void multiply_block(const Entry<Block>* x, const Columns* w,
                               Floats (*totals)[kVectors]) {
  using Packed = PanelBlock<Block>;
  using Dot = ByteDot<Packed>;
  Words sums[kRows][kVectors];
  unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE { sums[r][v] = splat(0); });
#pragma GCC unroll 1
  for (int group = 0; group < Packed::kGroups; ++group) {
    Words dots[kRows][kVectors];
    unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE { dots[r][v] = x[r].start(group); });
    STOKER_UNROLL
    for (int quad = 0; quad < Packed::kGroupQuads; ++quad) {
      unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
        dots[r][v] = pinned(Dot::add(dots[r][v], w[v].codes(group, quad), x[r].quad(group, quad)));
      });
    }
    unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
      if constexpr (Packed::kHasSteps) {
        sums[r][v] += Dot::finish(dots[r][v], w[v].scales.steps[group]);
      } else {
        sums[r][v] += Dot::finish(dots[r][v]);
      }
    });
  }
  unrolled<kRows, kVectors>([&](int r, int v) STOKER_INLINE {
    totals[r][v] = w[v].scales.add_block(sums[r][v], x[r], totals[r][v]);
  });
}

/// The four panels advance together, a cache line at a time. Taking a whole K-quant block from each
/// in turn leaves three streams idle, and reads a fifth slower.
template <class Block>
void multiply_row(const std::byte* entries, Strip strip, std::int64_t blocks, float* out) {
  constexpr int kVectors = kStripColumns / kWordLanes;
  const auto* x = reinterpret_cast<const Entry<Block>*>(entries);
  Floats totals[1][kVectors];
  unrolled<1, kVectors>([&](int r, int v) STOKER_INLINE { totals[r][v] = splat(0.0F); });
  for (std::int64_t index = 0; index < blocks; ++index) {
    StreamedColumns<Block> w[kVectors];
    STOKER_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v].unpack(columns_of<Block>(strip, index, v * kWordLanes));
    multiply_block<1, kVectors>(x + index, w, totals);
  }
  unrolled<1, kVectors>([&](int r, int v)
                            STOKER_INLINE { store(totals[r][v], out + v * kWordLanes); });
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

template <class Block>
void multiply_tiles(const std::byte* entries, std::int64_t rows, Strip strip, std::int64_t blocks,
                    std::byte* staging, float* out, std::int64_t out_stride) {
  const auto* x = reinterpret_cast<const Entry<Block>*>(entries);
  auto* w = reinterpret_cast<StagedColumns<Block>*>(staging);
  for (int first = 0; first < kStripColumns; first += kTileVectors * kWordLanes) {
    for (std::int64_t index = 0; index < blocks; ++index) {
      for (int v = 0; v < kTileVectors; ++v) {
        w[index * kTileVectors + v].unpack(columns_of<Block>(strip, index, first + v * kWordLanes));
      }
    }
    for (std::int64_t row = 0; row < rows; row += kTileRows) {
      multiply_tile(x + row * blocks, w, blocks, rows - row, out + row * out_stride + first,
                    out_stride);
    }
  }
}

template <class Block>
constexpr Int8Kernels kKernels{.tile_rows = kTileRows,
                               .entry_bytes = sizeof(Entry<Block>),
                               .staging_bytes = kTileVectors * sizeof(StagedColumns<Block>),
                               .round_row = round_row<Block>,
                               .multiply_row = multiply_row<Block>,
                               .multiply_tiles = multiply_tiles<Block>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

const Int8Kernels& int8_kernels(Format format) {
  return *ops::with_block(format,
                          []<class Block>() { return &STOKER_FOR_ACTIVE_TARGET(kKernels<Block>); });
}

}  // namespace stoker::cpu
#endif
