// What the 8-bit products in vectors and in tiles share, which gives them the same bits. Included
// once for each target.
#if defined(STOKER_CPU_INT8_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_INT8_INL
#undef STOKER_CPU_INT8_INL
#else
#define STOKER_CPU_INT8_INL
#endif

#include <cstring>
#include <variant>

#include "backends/cpu/simd/byte_dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

using Floats = Vector<float>;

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

  /// `total` plus this block's part, given the integer sum over its groups. `x` is an `Entry`, or
  /// has its sums and scale.
  template <class Row>
  HWY_INLINE Floats add_block(Words sum, const Row& x, Floats total) const {
    const Floats product = hn::ConvertTo(kTag<float>, sum);
    if constexpr (!Block::kAffine) {
      return hn::MulAdd(product, d * splat(x.scale), total);
    } else if constexpr (Block::kHasSteps) {
      Words offset = dot_pairs(pairs[0], splat(x.sums[0]));
      STOKER_UNROLL
      for (int pair = 1; pair < Block::kPairs; ++pair) {
        offset = dot_pairs(pairs[pair], splat(x.sums[pair]), offset);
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

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
