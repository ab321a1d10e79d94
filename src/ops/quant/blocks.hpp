// How a quantised format is described, and how a block is read and written by its description.
#pragma once

#include "ops/quant/halves.hpp"

namespace stoker::quant {

using Byte = unsigned char;

/// Four unsigned values, a byte each, with the first in the lowest.
using Quad = unsigned;

constexpr Quad in_each_byte(int value) { return static_cast<unsigned>(value) * 0x01010101U; }
constexpr int byte_of(Quad quad, int index) { return static_cast<int>(quad >> 8 * index & 0xffU); }

template <class To, class From>
To same_bits(From from) {
#ifdef __CUDA_ARCH__
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
#else
  return __builtin_bit_cast(To, from);
#endif
}

/// Values of `bits` bits from byte `at`. The first `run` of them take the low bits of `run` bytes,
/// the next `run` the bits above, and so on until those bytes are full.
struct Field {
  int at = 0;
  int bits = 0;
  int run = 4;  ///< 1, or a multiple of 4.

  [[nodiscard]] constexpr int byte(int i) const {
    return at + i / (run * 8 / bits) * run + i % run;
  }
  [[nodiscard]] constexpr int shift(int i) const { return i / run * bits % 8; }
  [[nodiscard]] constexpr int mask() const { return (1 << bits) - 1; }
};

/// Small integers, each its `low` bits, under its `high` bits, less `zero`. A block holds those of
/// 8 bits in two's complement instead, and those of 6 woven into 12 bytes as q4_k defines it.
struct Integers {
  Field low = {};
  Field high = {};
  int zero = 0;

  [[nodiscard]] constexpr int bits() const { return low.bits + high.bits; }
  [[nodiscard]] constexpr int lowest() const { return -zero; }
  [[nodiscard]] constexpr int highest() const { return (1 << bits()) - 1 - zero; }
};

/// What the 16 codes of a format that is not linear stand for.
struct Book {
  constexpr Book() = default;
  constexpr Book(const int (&values)[16]) {
    for (int code = 0; code < 16; ++code) {
      halves[code / 8] |= (static_cast<unsigned long long>(values[code]) & 0xffU) << code % 8 * 8;
    }
  }
  [[nodiscard]] constexpr int operator[](int code) const {
    return static_cast<signed char>((code < 8 ? halves[0] : halves[1]) >> code % 8 * 8);
  }

  unsigned long long halves[2] = {};  ///< A signed byte for each code.
};

enum class ScaleType : Byte {
  f16,
  f32,
  power_of_two,  ///< One byte e, for 2^(e - 128).
};

/// Weight e of a block, which is in group g, is d * step(g) * value(e) - m * offset_step(g), and
/// only that subtraction rounds. The value is the code, or its entry in the book. A format without
/// steps has d * value(e) + m.
struct Layout {
  const char* name;
  int weights;
  int bytes;
  int d_at = 0;
  ScaleType d_type = ScaleType::f16;
  bool affine = false;  ///< An f16 m follows d.
  Integers codes = {};
  Book book = {};
  int group = 32;
  Integers steps = {};  ///< The groups' steps, then in an affine format their offset steps.
  int sums_at = 0;      ///< Where the block caches sums of its codes, which decoding does not need.

  [[nodiscard]] constexpr bool has_book() const { return book.halves[0] != 0; }
  [[nodiscard]] constexpr bool has_steps() const { return steps.bits() > 0; }
  [[nodiscard]] constexpr int groups() const { return weights / group; }
  [[nodiscard]] constexpr int step_count() const {
    return has_steps() ? groups() * (affine ? 2 : 1) : 0;
  }
  [[nodiscard]] constexpr int d_bytes() const {
    return d_type == ScaleType::f16 ? 2 : d_type == ScaleType::f32 ? 4 : 1;
  }
  /// The header is d and m, as they are stored.
  [[nodiscard]] constexpr int header_bytes() const { return d_bytes() + (affine ? 2 : 0); }

  [[nodiscard]] unsigned header(const Byte* block) const {
    return load(block + d_at, header_bytes());
  }
  [[nodiscard]] float d(unsigned header) const {
    if (d_type == ScaleType::f16) return from_half(static_cast<HalfBits>(header));
    if (d_type == ScaleType::f32) return same_bits<float>(header);
    return same_bits<float>(header < 2 ? 0x00200000U << header : (header - 1) << 23U);
  }
  [[nodiscard]] static float m(unsigned header) {
    return from_half(static_cast<HalfBits>(header >> 16U));
  }

  /// Values 4 * index to 4 * index + 3 of `codes` or `steps`, before their zero is taken off.
  [[nodiscard]] Quad quad(const Integers& integers, const Byte* block, int index) const {
    if (integers.low.bits == 6) {
      const Byte* woven = block + integers.low.at;
      const Quad early = load(woven + index / 2 * 4, 4);
      if (index % 2 == 0) return early & in_each_byte(63);
      return (load(woven + 8, 4) >> index / 2 * 4 & in_each_byte(15)) |
             (early >> 2U & in_each_byte(48));
    }
    const Quad low = quad(integers.low, block, index);
    if (integers.low.bits == 8) return low ^ in_each_byte(128);
    if (integers.high.bits == 0) return low;
    return low | quad(integers.high, block, index) << integers.low.bits;
  }
  [[nodiscard]] int step(const Byte* block, int index) const {
    return byte_of(quad(steps, block, index / 4), index % 4) - steps.zero;
  }

 private:
  [[nodiscard]] Quad quad(const Field& field, const Byte* block, int index) const {
    const int first = 4 * index;
    const Byte* source = block + field.byte(first);
    if (field.run > 1) return load(source, 4) >> field.shift(first) & in_each_byte(field.mask());
    const unsigned adjacent = load(source, field.bits == 4 ? 2 : 1) >> field.shift(first);
    if (field.bits == 1) return (adjacent & 15U) * 0x00204081U & in_each_byte(1);
    Quad spread = 0;
    for (int i = 0; i < 4; ++i) spread |= (adjacent >> field.bits * i & field.mask()) << 8 * i;
    return spread;
  }

  /// A GPU needs aligned loads. There, blocks of an even size are aligned to 2 bytes.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): it reads `bytes` there
  [[nodiscard]] unsigned load(const Byte* source, int count) const {
    unsigned word = 0;
#ifdef __CUDA_ARCH__
    if (bytes % 2 == 0 && count > 1) {
      const auto* pairs = reinterpret_cast<const unsigned short*>(source);
      return count == 2 ? pairs[0] : pairs[0] | unsigned{pairs[1]} << 16U;
    }
    for (int i = 0; i < count; ++i) word |= unsigned{source[i]} << 8 * i;
#else
    __builtin_memcpy(&word, source, count);
#endif
    return word;
  }
};

}  // namespace stoker::quant
