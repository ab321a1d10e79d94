// The quantised formats byte by byte, sharing nothing with the layouts that kernels decode by.
#include <cmath>
#include <utility>

#include "ops/kit.hpp"
#include "ops/quant.hpp"

namespace stoker::ops {
namespace {

class Block {
 public:
  explicit Block(const Exact* bytes) : bytes_(bytes) {}

  [[nodiscard]] Exact weight(Format format, int e) const {
    const int g = e / 32;
    const int t = e / 16;
    switch (format) {
      case Format::q4_0: return half(0) * (nibble(2, e) - 8);
      case Format::q4_1: return half(0) * nibble(4, e) + half(2);
      case Format::q5_0: return half(0) * (nibble(6, e) + 16 * bits(2 + e / 8, e % 8, 1) - 16);
      case Format::q5_1: return half(0) * (nibble(8, e) + 16 * bits(4 + e / 8, e % 8, 1)) + half(2);
      case Format::q8_0: return half(0) * signed_byte(2 + e);
      case Format::q8_1: return half(0) * signed_byte(4 + e);
      case Format::q2_k: return half(80) * bits(t, 0, 4) * two(16, e) - half(82) * bits(t, 4, 4);
      case Format::q3_k: {
        const int step = bits(96 + t % 8, 4 * (t / 8), 4) + 16 * bits(104 + t % 4, 2 * (t / 4), 2);
        return half(108) * (step - 32) * (two(32, e) + 4 * bits(e % 32, g, 1) - 4);
      }
      case Format::q4_k: return affine(g, four(16, e));
      case Format::q5_k: return affine(g, four(48, e) + 16 * bits(16 + e % 32, g, 1));
      case Format::q6_k: {
        const int low = bits(64 * (e / 128) + e % 64, 4 * (e / 64 % 2), 4);
        return half(208) * signed_byte(192 + t) * (low + 16 * two(128, e) - 32);
      }
      case Format::q8_k: return number(DType::f32, 0) * signed_byte(4 + e);
      case Format::iq4_nl: return half(0) * kNonLinear.at(nibble(2, e));
      case Format::iq4_xs: {
        const int step = bits(4 + g / 2, 4 * (g % 2), 4) + 16 * bits(2 + g / 4, 2 * (g % 4), 2);
        return half(0) * (step - 32) * kNonLinear.at(nibble(8 + 16 * g, e % 32));
      }
      case Format::mxfp4: return std::ldexp(e2m1(nibble(1, e)), bits(0, 0, 8) - 127);
      case Format::nf4: break;
    }
    fail(ErrorCode::invalid_argument, "nf4 has no blocks");
  }

 private:
  static constexpr std::array kNonLinear{-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};

  /// It has no negative zero.
  static Exact e2m1(int code) {
    const int exponent = code / 2 % 4;
    const Exact value = exponent == 0 ? code % 2 * 0.5L : std::ldexp(2.0L + code % 2, exponent - 2);
    return code > 8 ? -value : value;
  }

  /// Of q4_k and q5_k.
  [[nodiscard]] Exact affine(int g, int code) const {
    const int c = 4;  // Where the twelve bytes of 6-bit multiples begin.
    const int s = g < 4 ? bits(c + g, 0, 6) : bits(c + g + 4, 0, 4) + 16 * bits(c + g - 4, 6, 2);
    const int u = g < 4 ? bits(c + g + 4, 0, 6) : bits(c + g + 4, 4, 4) + 16 * bits(c + g, 6, 2);
    return half(0) * s * code - half(2) * u;
  }

  [[nodiscard]] int nibble(int at, int e) const { return bits(at + e % 16, 4 * (e / 16), 4); }
  [[nodiscard]] int two(int at, int e) const {
    return bits(at + 32 * (e / 128) + e % 32, 2 * (e / 32 % 4), 2);
  }
  [[nodiscard]] int four(int at, int e) const {
    return bits(at + 32 * (e / 64) + e % 32, 4 * (e / 32 % 2), 4);
  }

  [[nodiscard]] int bits(int at, int offset, int count) const {
    return (static_cast<int>(bytes_[at]) >> offset) % (1 << count);
  }
  [[nodiscard]] int signed_byte(int at) const { return bits(at, 0, 7) - 128 * bits(at, 7, 1); }
  [[nodiscard]] Exact half(int at) const { return number(DType::f16, at); }
  [[nodiscard]] Exact number(DType dtype, int at) const {
    std::array<std::byte, 4> bytes{};
    for (int i = 0; std::cmp_less(i, size_of(dtype)); ++i) {
      bytes.at(i) = static_cast<std::byte>(bits(at + i, 0, 8));
    }
    return load(dtype, bytes.data());
  }

  const Exact* bytes_;
};

/// A byte of a block: any, but for those that keep d and m near 2^-11.
std::int64_t draw_byte(const quant::Layout& layout, std::int64_t at, Random& random) {
  const std::int64_t last = layout.d_at + layout.d_bytes() - 1;
  if (at != last && (!layout.affine || at != last + 2)) return random.below(256);
  if (layout.d_type == quant::ScaleType::power_of_two) return 116 + random.below(3);
  const std::int64_t sign = random.below(2) * 0x80;
  return sign + (layout.d_type == quant::ScaleType::f32 ? 0x3a : 0x0c + random.below(8));
}

}  // namespace

Array decode(const Array& blocks, Format format) {
  const auto [weights, bytes] = block_size(format);
  Array decoded{DType::f32, blocks.shape};
  decoded.shape[-1] = blocks.shape[-1] / bytes * weights;
  for (std::int64_t first = 0; first < std::ssize(blocks.values); first += bytes) {
    const Block block(&blocks.values[first]);
    for (int e = 0; e < weights; ++e) {
      decoded.values.push_back(round_to(DType::f32, block.weight(format, e)));
    }
  }
  return decoded;
}

SampleInput quantised_input(Format format, std::int64_t rows, std::int64_t width) {
  const BlockSize size = block_size(format);
  const auto draw = [&layout = layout_of(format)](Random& random, std::int64_t index) {
    return static_cast<Exact>(draw_byte(layout, index % layout.bytes, random));
  };
  return {DType::u8, {rows, ceil_div(width, size.weights) * size.bytes}, draw, format};
}

}  // namespace stoker::ops
