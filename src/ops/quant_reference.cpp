// The quantised formats byte by byte, sharing nothing with the structs that kernels use.
#include <algorithm>

#include "ops/kit.hpp"

namespace stoker::ops {
namespace {

class Block {
 public:
  explicit Block(const Exact* bytes) : bytes_(bytes) {}

  [[nodiscard]] Exact weight(Format format, int e) const {
    switch (format) {
      case Format::q4_0: return half(0) * (bits(2 + e % 16, 4 * (e / 16), 4) - 8);
      case Format::q8_0: return half(0) * signed_byte(2 + e);
      case Format::q4_k: return q4_k(e);
      default: return q6_k(e);
    }
  }

 private:
  [[nodiscard]] Exact q4_k(int e) const {
    const int g = e / 32;
    const int c = 4;  // Where the twelve bytes of 6-bit multiples begin.
    const int s = g < 4 ? bits(c + g, 0, 6) : bits(c + g + 4, 0, 4) + 16 * bits(c + g - 4, 6, 2);
    const int u = g < 4 ? bits(c + g + 4, 0, 6) : bits(c + g + 4, 4, 4) + 16 * bits(c + g, 6, 2);
    return half(0) * s * bits(16 + 32 * (g / 2) + e % 32, 4 * (g % 2), 4) - half(2) * u;
  }

  [[nodiscard]] Exact q6_k(int e) const {
    const int low = bits(64 * (e / 128) + e % 64, 4 * (e / 64 % 2), 4);
    const int high = bits(128 + 32 * (e / 128) + e % 32, 2 * (e / 32 % 4), 2);
    return half(208) * signed_byte(192 + e / 16) * (low + 16 * high - 32);
  }

  [[nodiscard]] int bits(int at, int offset, int count) const {
    return (static_cast<int>(bytes_[at]) >> offset) % (1 << count);
  }
  [[nodiscard]] int signed_byte(int at) const { return bits(at, 0, 7) - 128 * bits(at, 7, 1); }
  [[nodiscard]] Exact half(int at) const {
    const std::array bytes{static_cast<std::byte>(bits(at, 0, 8)),
                           static_cast<std::byte>(bits(at + 1, 0, 8))};
    return load(DType::f16, bytes.data());
  }

  const Exact* bytes_;
};

/// Whether a block's byte holds the sign and exponent of an f16 scale.
bool holds_exponent(Format format, std::int64_t at) {
  if (format == Format::q6_k) return at == 209;
  return at == 1 || (format == Format::q4_k && at == 3);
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
  const auto draw = [format, size](Random& random, std::int64_t index) {
    if (!holds_exponent(format, index % size.bytes)) return static_cast<Exact>(random.below(256));
    const std::int64_t sign = random.below(2) * 0x80;
    return static_cast<Exact>(sign + 0x0c + random.below(8));  // 2^-12 to 2^-10
  };
  return {DType::u8, {rows, ceil_div(width, size.weights) * size.bytes}, draw, format};
}

}  // namespace stoker::ops
