#include "backends/cpu/simd/blocks.hpp"

#include "backends/cpu/simd/target.hpp"
#include "ops/quant.hpp"
#include "ops/quant/encode.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/blocks.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

// The formats' own functions are compiled for the baseline. Flattening makes copies for this
// target.

template <class Block>
[[gnu::flatten]] void encode(const float* weights, std::byte* blocks, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    Block block;  // A local, which the compiler knows to be apart from the weights.
    quant::encode(weights + i * Block::kWeights, block);
    reinterpret_cast<Block*>(blocks)[i] = block;
  }
}

template <class Block>
[[gnu::flatten]] void decode(const std::byte* blocks, float* weights, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i, weights += Block::kWeights) {
    const Block block = reinterpret_cast<const Block*>(blocks)[i];
    // Within a run of 16, every format has one scale and shifts its bytes alike.
    STOKER_UNROLL
    for (int run = 0; run < Block::kWeights; run += 16) {
      const float scale = block.scale(run / Block::kGroup);
      const float offset = block.offset(run / Block::kGroup);
      STOKER_UNROLL
      for (int e = run; e < run + 16; ++e)
        weights[e] = scale * static_cast<float>(block.code(e)) - offset;
    }
  }
}

template <class Block>
constexpr BlockKernels kKernels{encode<Block>, decode<Block>};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

const BlockKernels& block_kernels(Format format) {
  return *ops::with_block(format,
                          []<class Block>() { return &STOKER_FOR_ACTIVE_TARGET(kKernels<Block>); });
}

}  // namespace stoker::cpu
#endif
