#include "backends/cpu/simd/nf4.hpp"

#include <bit>

#include "backends/cpu/simd/target.hpp"
#include "ops/quant/nf4.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/nf4.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using Floats = Vector<float>;
using Words = Vector<std::int32_t>;
constexpr std::int64_t kWidth = kLanes<float>;

/// The book's entry for the low nibble of each word.
HWY_INLINE Floats look_up(Words words) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // The instruction ignores the higher bits, and a mask would be a quarter of the product's work.
  using Indices = decltype(hn::IndicesFromVec(kTag<float>, words));
  return hn::TableLookupLanes(load(quant::kNf4Book), Indices{words.raw});
#else
  const Words codes = words & splat(15);
  if constexpr (kWidth == 8) {
    return hn::TwoTablesLookupLanes(kTag<float>, load(quant::kNf4Book), load(quant::kNf4Book + 8),
                                    hn::IndicesFromVec(kTag<float>, codes));
  } else {
    return hn::GatherIndex(kTag<float>, quant::kNf4Book, codes);
  }
#endif
}

void decode(Nf4Row row, std::int64_t first, std::int64_t count, std::int64_t block_size,
            bool low_first, float* weights) {
  for (std::int64_t k = 0, left = block_size - first % block_size; k < count; left = block_size) {
    const std::int64_t end = k + std::min(count - k, left);
    const float scale = *row.absmax++;
    for (; k % 2 == 0 && k + 2 * kWidth <= end; k += 2 * kWidth) {
      const Words bytes =
          hn::PromoteTo(kTag<std::int32_t>, hn::LoadU(kNarrowTag<std::uint8_t>, row.codes + k / 2));
      const Floats even = look_up(hn::ShiftRightSame(bytes, quant::nf4_shift(0, low_first)));
      const Floats odd = look_up(hn::ShiftRightSame(bytes, quant::nf4_shift(1, low_first)));
      hn::StoreInterleaved2(even * splat(scale), odd * splat(scale), kTag<float>, weights + k);
    }
    for (; k < end; ++k) {
      weights[k] = quant::kNf4Book[row.codes[k / 2] >> quant::nf4_shift(k, low_first) & 15] * scale;
    }
  }
}

[[gnu::flatten]] void encode(const float* __restrict units, std::int64_t count,
                             std::uint8_t* __restrict codes) {
  for (std::int64_t i = 0; i < count; ++i)
    codes[i] = static_cast<std::uint8_t>(quant::nf4_code(units[i], 1));
}

/// A lane has a word of 8 codes, whose nibbles take turns.
void arrange(const float* x, std::int64_t width, bool low_first, float* arranged) {
  for (std::int64_t first = 0; first < width; first += 8 * kWidth) {
    for (int nibble = 0; nibble < 8; ++nibble) {
      for (std::int64_t lane = 0; lane < kWidth; ++lane) {
        const std::int64_t k = first + 8 * lane + (low_first ? nibble : nibble ^ 1);
        *arranged++ = k < width ? x[k] : 0;
      }
    }
  }
}

void multiply(const float* arranged, const Nf4Row* rows, std::int64_t width,
              std::int64_t block_size, float* sums) {
  constexpr int kRows = Nf4Kernels::kRows;
  const int to_blocks = std::countr_zero(static_cast<std::uint64_t>(block_size / 8));
  const std::int64_t blocks = width / block_size;
  const auto block_of_lane = hn::IndicesFromVec(
      kTag<float>, hn::ShiftRightSame(hn::Iota(kTag<std::int32_t>, 0), std::min(to_blocks, 4)));
  Floats totals[kRows];
  for (Floats& total : totals) total = splat(0.0F);
  for_each_step<float>(width / 8, [&](auto step) STOKER_INLINE {
    const std::int64_t block = step.index >> to_blocks;
    const float* x = arranged + 8 * step.index;
    unrolled<kRows, 1>([&](int r, int) STOKER_INLINE {
      const auto* words = reinterpret_cast<const std::int32_t*>(rows[r].codes);
      hwy::Prefetch(words + step.index + 112);
      hwy::Prefetch(rows[r].absmax + block + 32);
      const Words codes = step.load(words, 0x77777777);
      Floats sum = look_up(codes) * load(x);
      STOKER_UNROLL
      for (int nibble = 1; nibble < 8; ++nibble) {
        sum = hn::MulAdd(look_up(hn::ShiftRightSame(codes, 4 * nibble)), load(x + nibble * kWidth),
                         sum);
      }
      const Floats scales = hn::LoadN(kTag<float>, rows[r].absmax + block, blocks - block);
      totals[r] = hn::MulAdd(sum, hn::TableLookupLanes(scales, block_of_lane), totals[r]);
    });
  });
  for (int r = 0; r < kRows; ++r) sums[r] = hn::ReduceSum(kTag<float>, totals[r]);
}

constexpr Nf4Kernels kKernels{decode, encode, arrange, multiply};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

const Nf4Kernels& nf4_kernels() { return STOKER_FOR_ACTIVE_TARGET(kKernels); }

}  // namespace stoker::cpu
#endif
