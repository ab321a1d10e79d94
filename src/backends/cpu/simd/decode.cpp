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

HWY_INLINE void decode_group(const PanelFormat& format, BlockColumns columns, int group,
                             float* rows) {
  Vector<float> scale = columns.d(format);
  Vector<float> offset = format.affine ? hn::Neg(columns.m(format)) : splat(0.0F);
  if (format.has_steps()) {
    scale *= to_float(columns.step(format, group));
    if (format.affine)
      offset = hn::Neg(offset) * to_float(columns.step(format, format.groups() + group));
  }
  const Words zero = splat(format.zero);
  const WordRow* codes = columns.rows_from(format, 0);
  for (int quad = group * format.group / 4; quad < (group + 1) * format.group / 4; ++quad) {
    const Words values = columns.values(format, codes, quad);
    STOKER_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Vector<float> value = to_float(byte_of(values, i) - zero);
      store(hn::MulSub(scale, value, offset), rows + (4 * quad + i) * kPanelColumns);
    }
  }
}

/// One loop serves all formats, since converting and storing hide the cost of following a layout.
HWY_NOINLINE void decode_any(const PanelFormat format, const std::byte* block, std::int64_t depth,
                             float* rows) {
  const int groups = format.groups();
  for (std::int64_t k = 0; k < depth; k += format.weights, block += format.place.bytes) {
    for (int column = 0; column < kPanelColumns; column += kWordLanes) {
      for (int group = 0; group < groups; ++group) {
        decode_group(format, {block, column}, group, rows + k * kPanelColumns + column);
      }
    }
  }
}

template <Format kFormat>
void decode(const std::byte* panel, std::int64_t depth, float* rows) {
  decode_any(kPanelFormat<kFormat>, panel, depth, rows);
}

template <Format kFormat>
constexpr PanelDecoder<float> kDecode = decode<kFormat>;

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

PanelDecoder<float> block_decoder(Format format) {
  return ops::for_format(
      format, []<Format kFormat>() { return STOKER_FOR_ACTIVE_TARGET(kDecode<kFormat>); });
}

}  // namespace stoker::cpu
#endif
