// Weights on their way through shared memory into the left operand of a warpgroup's product. Each
// kind says how a stage of kRows rows is fetched, and gives a thread its share of each panel.
#pragma once

#include "backends/cuda/kernels/bulk_copy.cuh"
#include "backends/cuda/kernels/groups.cuh"
#include "backends/cuda/kernels/staged_arguments.cuh"

namespace stoker::cuda {

/// The left operands of a panel's four products.
using Fragments = Vector<u32, 4>[kPanelDepth / 16];
/// The 16 halves of a token that one product takes.
using Runs = Vector<Vector<u32, 4>, 2>;

/// As `load_box`, for weights.
inline void stream_box(void* box, const TensorMap& map, PhaseBarrier& landed, int column, int row) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4, 0}], [%2], %5;" ::"r"(shared_address(box)),
      "l"(&map), "r"(landed.address()), "r"(column), "r"(row), "l"(streaming_policy())
      : "memory");
}

template <class HalfType, int kRowCount>
class StagedHalves {
 public:
  using Half = HalfType;
  static constexpr int kRows = kRowCount;
  static constexpr int kPanels = kHalfStageDepth / kPanelDepth;
  static constexpr int kBytes = kRows * kPanels * 128;
  static constexpr float kSumScale = 1;

  static void fetch(u8* slot, const TensorMap* planes, PhaseBarrier& landed, int row, int stage) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      stream_box(slot + panel * kRows * 128, planes[0], landed,
                 (stage * kPanels + panel) * kPanelDepth, row);
    }
  }

  /// What product `step` meets of a row of x.
  static Runs values_of(const Half* x, int depth, int step) {
    Runs runs{};
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      if (16 * step + 8 * run < depth)
        runs[run] = bit_cast<Vector<u32, 4>>(load<8>(x + 16 * step + 8 * run));
    }
    return runs;
  }
  static Runs runs_of(const Runs& values) { return values; }

  /// A warp takes the 16 rows from `first_row` on.
  void read(const u8* slot, int first_row, int /*stage*/, int panel, Fragments& fragments) const {
    const u8* row = slot + (panel * kRows + first_row + lane() % 16) * 128;
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      fragments[step] = load_matrices<false>(row + 16 * ((2 * step + lane() / 16) ^ lane() % 8));
    }
  }
};

template <class Half>
u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (kSame<Half, f16>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

/// A thread decodes whole groups, so that it prepares a scale only once in 32 weights: of a stage's
/// eight, lane % 4 takes two neighbours. `values_of` takes x in the order that results.
///
/// If `kRoundsOnce`, a weight comes out as if it were decoded in f32, for three multiply-adds a
/// pair. Otherwise it takes one, whose scale and offset are rounded to bf16 too.
template <int kFormat, class HalfType, int kRowCount, bool kRoundsOnce>
class StagedGroups {
  using Source = Groups<kFormat, true>;

 public:
  using Half = HalfType;
  static constexpr int kRows = kRowCount;
  static constexpr int kPanels = kQuantStageDepth / kPanelDepth;
  static constexpr int kBytes = kRows * boxes_before(quant::layout_at(kFormat), Plane::kKinds);
  /// What the weights are too small by.
  static constexpr float kSumScale = kRoundsOnce ? 1 : 0x1p32F;

  static void fetch(u8* slot, const TensorMap* planes, PhaseBarrier& landed, int row, int stage) {
    constexpr quant::Layout kLayout = quant::layout_at(kFormat);
#pragma unroll
    for (int kind = 0; kind < Plane::kKinds; ++kind) {
      const int bytes = Plane(kLayout, kind).stage_bytes;
      if (bytes == 0) continue;
      stream_box(slot + kRows * boxes_before(kLayout, kind), planes[kind], landed,
                 stage * bytes & ~15, row);
    }
  }

  template <class X>
  static Vector<Vector<X, 4>, 4> values_of(const X* x, int depth, int step) {
    Vector<Vector<X, 4>, 4> values;
#pragma unroll
    for (int owner = 0; owner < 4; ++owner) {
      const int at = step / 16 * kQuantStageDepth + 32 * (2 * owner + step / 8 % 2) + step % 8 * 4;
      values[owner] = at < depth ? load<4>(x + at) : Vector<X, 4>{};
    }
    return values;
  }
  template <class X>
  static Runs runs_of(const Vector<Vector<X, 4>, 4>& all) {
    Runs runs;
#pragma unroll
    for (int owner = 0; owner < 4; ++owner) {
      const auto values = widen(all[owner]);
#pragma unroll
      for (int odd = 0; odd < 2; ++odd)
        runs[odd][owner] = pack_halves<Half>(values[odd], values[odd + 2]);
    }
    return runs;
  }

  void read(const u8* slot, int first_row, int stage, int panel, Fragments& fragments) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (panel % 2 == 0)
        groups_[r] = group_in(slot, first_row + 8 * r + lane() / 4, stage, panel / 2);
      const Choose<kRoundsOnce, SplitScale, RoundedScale> scale(groups_[r], panel % 2);
#pragma unroll
      for (int step = 0; step < 4; ++step) {
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          fragments[step][2 * odd + r] = scale.decode(codes(groups_[r], panel % 2 * 4 + step, odd));
        }
      }
    }
  }

 private:
  static constexpr bool kIsBf16 = kSame<Half, bf16>;
  static constexpr bool kHasNibbles =
      quant::layout_at(kFormat).codes.bits() == 4 && !quant::layout_at(kFormat).has_book();
  /// The value in the middle of the range of `codes`.
  static constexpr float kMiddle = 128 * Source::kByteValue;

  static Group group_in(const u8* slot, int row, int stage, int which) {
    return Source::load_copy(2 * (lane() % 4) + which, [=](int kind, int offset) {
      constexpr quant::Layout kLayout = quant::layout_at(kFormat);
      const Plane plane(kLayout, kind);
      const u8* box = slot + kRows * boxes_before(kLayout, kind);
      // The swizzle follows the address, and a small slot may begin anywhere in its pattern.
      if (plane.is_swizzled())
        offset ^= (lane() / 4 + (kRows < 64 ? shared_address(box) / 128 : 0)) % 8 * 16;
      return box + row * plane.box_bytes() + offset + (stage * plane.stage_bytes & 15);
    });
  }

  /// Codes 4 * word + odd and two further on, unsigned. They become halves with no conversion:
  /// subnormals of bf16, or the low bits of the f16 1024. A nibble stays where it lies in its byte.
  static u32 codes(const Group& group, int word, int odd) {
    constexpr u32 kAround = kIsBf16 ? 0 : 0x64006400;
    constexpr u32 kSigns = Source::kAffine ? 0 : kHasNibbles ? 0x88888888 : 0x80808080;
    if constexpr (kHasNibbles) {
      const u32 mask = word < 4 ? 0x00f000f0 : 0x000f000f;
      u32 pair;  // (a & b) ^ c, which the compiler would make two instructions.
      asm("lop3.b32 %0, %1, %2, %3, 0x6a;"
          : "=r"(pair)
          : "r"(group.top[word % 4] >> 8 * odd), "r"(mask), "r"((kSigns & mask) | kAround));
      return pair;
    }
    return __byte_perm(Source::bytes(group, word) ^ kSigns, kAround, 0x5250 + 0x101 * odd);
  }
  /// What 1 in those is worth, in one `half` of a group.
  static constexpr float worth(int half) {
    return kHasNibbles && half == 1 ? 1 : Source::kByteValue;
  }

  static u32 twice(float value) { return pack_halves<Half>(value, value); }
  static float first_of(u32 pair) { return widen(Half{u16(pair)}); }
  static float scale_of(const Group& group, int half, float factor) {
    return Source::d(group) * factor * float(Source::step(group, half * (Source::kParts - 1)));
  }
  static float offset_of(const Group& group, int half, float factor) {
    return Source::m(group) * factor *
           float(Source::offset_step(group, half * (Source::kParts - 1)));
  }

  /// The scale is the sum of two halves, and the offset is from the middle code, and so is small.
  class SplitScale {
   public:
    SplitScale(const Group& group, int half) : worth_(worth(half)) {
      const float scale = scale_of(group, half, kShortfall);
      high_ = twice(scale);
      low_ = twice(scale - first_of(high_));
      if constexpr (Source::kAffine)
        middle_ = twice(fmaf(scale, kMiddle / kShortfall, -offset_of(group, half, 1)));
    }
    u32 decode(u32 codes) const {
      const u32 centred =
          kIsBf16 ? fma_pairs<Half>(codes, twice(0x1p127F * worth_), twice(-kMiddle / kShortfall))
                  : fma_pairs<Half>(codes, twice(worth_), twice(-kMiddle - 1024 * worth_));
      return fma_pairs<Half>(centred, high_, fma_pairs<Half>(centred, low_, middle_));
    }

   private:
    /// No bf16 is large enough to take a subnormal all the way up to an integer.
    static constexpr float kShortfall = kIsBf16 ? 64 : 1;

    float worth_;
    u32 high_, low_, middle_ = 0;
  };

  /// The offset makes up for the scale's rounding at the middle code.
  class RoundedScale {
   public:
    RoundedScale(const Group& group, int half) {
      constexpr float kUp = 0x1p101F;  // The least subnormal, 2^-133, to 1 / kSumScale.
      const float scale = scale_of(group, half, kUp);
      const u32 rounded = twice(scale);
      scale_ = worth(half) == 1 ? rounded : fma_pairs<Half>(rounded, twice(worth(half)), 0);
      constexpr float kToMiddle = kMiddle / kUp / kSumScale;
      offset_ = twice(Source::kAffine ? fmaf(scale - first_of(rounded), kToMiddle,
                                             -offset_of(group, half, 1 / kSumScale))
                                      : -kToMiddle * scale);
    }
    u32 decode(u32 codes) const { return fma_pairs<Half>(codes, scale_, offset_); }

   private:
    u32 scale_, offset_;
  };

  Group groups_[2];
};

/// How all kernels cut the depth into slices, and finish a sum, so that their bits agree.
template <class Weights>
int slice_start(const StagedArguments& args, u32 slice) {
  return slice * ceil_div<u32>(args.depth, Weights::kPanels * kPanelDepth) / args.slices;
}
inline float bias_of(const StagedArguments& args, int row) {
  return args.bias.data && row < args.rows ? read_float<float>(args.bias, row) : 0;
}
template <class Weights, class Out>
Out result_of(float sum, float bias) {
  return narrow<Out>(fmaf(sum, Weights::kSumScale, bias));
}

}  // namespace stoker::cuda
