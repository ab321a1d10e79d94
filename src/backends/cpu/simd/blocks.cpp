#include "backends/cpu/simd/blocks.hpp"

#include <array>
#include <cstring>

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

/// The search is compiled for the baseline. Flattening makes a copy for this target.
[[gnu::flatten]] void choose(const quant::Layout& layout, const float* weights,
                             quant::Parts& parts) {
  quant::choose(quant::Layout(layout), weights, parts);
}

constexpr auto* kChoose = choose;

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

namespace {

// Moving bits gains little from wide vectors, so these are compiled once.

template <Format kFormat>
[[gnu::flatten]] void encode(const float* weights, std::byte* blocks, std::int64_t count) {
  static constexpr quant::Layout kLayout = ops::kLayout<kFormat>;
  const auto choose = STOKER_FOR_ACTIVE_TARGET(kChoose);
  for (std::int64_t i = 0; i < count; ++i) {
    quant::Parts parts;
    choose(kLayout, weights + i * kLayout.weights, parts);
    quant::Byte
        block[kLayout.bytes];  // A local, which the compiler knows to be apart from the rest.
    quant::assemble(kLayout, parts, block);
    std::memcpy(blocks + i * kLayout.bytes, block, kLayout.bytes);
  }
}

/// `values` have `zero` added.
[[gnu::noinline]] void scale_group(const quant::Byte* __restrict values, int count, int zero,
                                   quant::Fit fit, float* __restrict weights) {
  for (int first = 0; first < count; first += 16) {
    for (int e = first; e < first + 16; ++e) {
      weights[e] = fit.scale * static_cast<float>(values[e] - zero) - fit.offset;
    }
  }
}

template <Format kFormat>
[[gnu::flatten]] void decode(const std::byte* blocks, float* weights, std::int64_t count) {
  static constexpr quant::Layout kLayout = ops::kLayout<kFormat>;
  static constexpr auto kBook = [] {
    std::array<quant::Byte, 16> book{};
    for (int code = 0; code < 16; ++code)
      book[code] = static_cast<quant::Byte>(kLayout.book[code] + 128);
    return book;
  }();
  const auto* block = reinterpret_cast<const quant::Byte*>(blocks);
  // All values are written before any is read, so that the narrow stores have landed.
  std::array<quant::Quad, BlockKernels::kMostWeights / 4> quads;
  for (std::int64_t span = 0; span < count * kLayout.weights / 32; ++span) {
    constexpr std::uint64_t kSpans = kLayout.weights / 32;
    STOKER_UNROLL
    for (int i = 0; i < 8; ++i) {
      quads[8 * span + i] = kLayout.quad(kLayout.codes, block + span / kSpans * kLayout.bytes,
                                         static_cast<int>(span % kSpans) * 8 + i);
    }
  }
  auto* values = reinterpret_cast<quant::Byte*>(quads.data());
  if constexpr (kLayout.has_book()) {
    for (std::int64_t e = 0; e < count * kLayout.weights; ++e) values[e] = kBook[values[e]];
  }
  for (std::int64_t i = 0; i < count; ++i, block += kLayout.bytes) {
    const unsigned header = kLayout.header(block);
    const float d = kLayout.d(header);
    const float m = kLayout.affine ? quant::Layout::m(header) : 0;
    constexpr int kGroups = kLayout.groups();
#pragma GCC unroll 1
    for (int g = 0; g < kGroups; ++g, values += kLayout.group, weights += kLayout.group) {
      quant::Fit fit{d, kLayout.affine ? -m : 0};
      if (kLayout.has_steps()) fit.scale *= static_cast<float>(kLayout.step(block, g));
      if (kLayout.has_steps() && kLayout.affine) {
        fit.offset = m * static_cast<float>(kLayout.step(block, kLayout.groups() + g));
      }
      scale_group(values, kLayout.group, kLayout.has_book() ? 128 : kLayout.codes.zero, fit,
                  weights);
    }
  }
}

}  // namespace

BlockKernels block_kernels(Format format) {
  return ops::for_format(
      format, []<Format kFormat>() { return BlockKernels{encode<kFormat>, decode<kFormat>}; });
}

}  // namespace stoker::cpu
#endif
