#include "backends/cpu/simd/decode.hpp"

#include "backends/cpu/simd/target.hpp"
#include "ops/quant.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/decode.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/panel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector<float> to_float(Words words) { return hn::ConvertTo(kTag<float>, words); }

template <class Block>
HWY_INLINE void decode_group(const BlockColumns<Block>& columns, int group, float* rows) {
  using Packed = PanelBlock<Block>;
  Vector<float> scale = columns.d();
  Vector<float> offset = splat(0.0F);
  if constexpr (Packed::kHasSteps) scale *= to_float(columns.step(group));
  if constexpr (Packed::kAffine) {
    offset = columns.m() * to_float(byte_of(columns.offset_steps(group / 4), group % 4));
  }
  STOKER_UNROLL
  for (int quad = 0; quad < Packed::kGroupQuads; ++quad) {
    const Words codes = columns.codes(group, quad);
    for (int i = 0; i < 4; ++i) {
      const Vector<float> code = to_float(byte_of(codes, i) - splat(Packed::kZero));
      store(hn::MulSub(scale, code, offset), rows + (4 * quad + i) * kPanelColumns);
    }
  }
}

template <class Block>
void decode(const std::byte* panel, std::int64_t depth, float* rows) {
  const auto* block = reinterpret_cast<const PanelBlock<Block>*>(panel);
  for (std::int64_t k = 0; k < depth; k += Block::kWeights, ++block) {
    for (int column = 0; column < kPanelColumns; column += kWordLanes) {
      for (int group = 0; group < PanelBlock<Block>::kGroups; ++group) {
        decode_group<Block>({block, column}, group,
                            rows + (k + group * Block::kGroup) * kPanelColumns + column);
      }
    }
  }
}

template <class Block>
constexpr PanelDecoder<float> kDecode = decode<Block>;

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

PanelDecoder<float> block_decoder(Format format) {
  return ops::with_block(format,
                         []<class Block>() { return STOKER_FOR_ACTIVE_TARGET(kDecode<Block>); });
}

}  // namespace stoker::cpu
#endif
