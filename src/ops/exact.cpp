#include "ops/exact.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "core/dtypes.hpp"

namespace stoker::ops {
namespace {

static_assert(std::numeric_limits<Exact>::digits >= 64, "references need every i64 to be exact");

int bit_width(DType dtype) { return static_cast<int>(size_of(dtype)) * 8; }

// The C library's ldexp and ilogb on long doubles would take much of a verification's time.
Exact power_of_two(int n) {
  if (std::abs(n) > 1000) return std::ldexp(Exact{1}, n);
  return std::bit_cast<double>(static_cast<std::uint64_t>(n + 1023) << 52U);
}

int binary_exponent(Exact value) {
  const auto near = static_cast<double>(value);
  if (near != value || !std::isnormal(near)) return std::ilogb(value);
  return static_cast<int>(std::bit_cast<std::uint64_t>(std::abs(near)) >> 52U) - 1023;
}

struct FloatLayout {
  explicit FloatLayout(DType dtype)
      : fraction_bits(dtype == DType::f64    ? 52
                      : dtype == DType::f32  ? 23
                      : dtype == DType::f16  ? 10
                      : dtype == DType::bf16 ? 7
                                             : 3),
        bias((1 << (bit_width(dtype) - fraction_bits - 2)) - 1) {}

  /// Subnormals share the least normal exponent.
  [[nodiscard]] int exponent_of(Exact value) const {
    return std::max(binary_exponent(value), 1 - bias);
  }

  int fraction_bits;
  int bias;
};

/// The bits below the sign that stand for infinity, or for f8e4m3's only NaN.
std::uint64_t first_special(DType dtype) {
  const FloatLayout layout(dtype);
  if (dtype == DType::f8e4m3) return 0x7f;
  return static_cast<std::uint64_t>(2 * layout.bias + 1) << layout.fraction_bits;
}

Exact decode_magnitude(DType dtype, std::uint64_t bits) {
  if (bits >= first_special(dtype)) {
    return bits == first_special(dtype) && dtype != DType::f8e4m3 ? kInfinity : kNan;
  }
  const FloatLayout layout(dtype);
  // Counting from the subnormals makes the implicit leading 1 fall out of the subtraction.
  const std::uint64_t binade = std::max<std::uint64_t>(bits >> layout.fraction_bits, 1) - 1;
  return static_cast<Exact>(bits - (binade << layout.fraction_bits)) *
         power_of_two(static_cast<int>(binade) + 1 - layout.bias - layout.fraction_bits);
}

std::uint64_t encode_magnitude(DType dtype, Exact magnitude) {
  const FloatLayout layout(dtype);
  if (std::isinf(magnitude)) return first_special(dtype);
  if (std::isnan(magnitude)) return first_special(dtype) | 1ULL << (layout.fraction_bits - 1);
  const auto binade = static_cast<std::uint64_t>(layout.exponent_of(magnitude) + layout.bias - 1);
  return (binade << layout.fraction_bits) +
         static_cast<std::uint64_t>(magnitude / ulp(dtype, magnitude));
}

bool is_signed(DType dtype) { return dtype != DType::u8 && dtype != DType::u32; }

}  // namespace

Exact ulp(DType dtype, Exact value) {
  const FloatLayout layout(dtype);
  return power_of_two(layout.exponent_of(value) - layout.fraction_bits);
}

Exact highest_value(DType dtype) {
  if (dtype == DType::boolean) return 1;
  if (!is_integer(dtype)) return decode_magnitude(dtype, first_special(dtype) - 1);
  return power_of_two(bit_width(dtype) - (is_signed(dtype) ? 1 : 0)) - 1;
}

Exact lowest_value(DType dtype) {
  if (dtype == DType::boolean || !is_signed(dtype)) return 0;
  return -highest_value(dtype) - (is_integer(dtype) ? 1 : 0);
}

Exact round_to(DType dtype, Exact value) {
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  if (dtype == DType::f64) return static_cast<double>(value);
  if (dtype == DType::f32) return static_cast<float>(value);
  if (is_integer(dtype)) {
    if (std::isnan(value)) return 0;
    return std::clamp(std::trunc(value), lowest_value(dtype), highest_value(dtype)) + 0;
  }
  if (std::isfinite(value)) {
    const Exact step = ulp(dtype, value);
    value = std::rint(value / step) * step;
  }
  if (std::abs(value) > highest_value(dtype)) {
    return dtype == DType::f8e4m3 ? kNan : std::copysign(kInfinity, value);
  }
  return value;
}

Exact wrap_to(DType dtype, WideInteger value) {
  const WideInteger modulus = WideInteger{1} << bit_width(dtype);
  const WideInteger low = value & (modulus - 1);
  return static_cast<Exact>(is_signed(dtype) && low >= modulus / 2 ? low - modulus : low);
}

Exact cast_to(DType dtype, Exact value, bool from_integer) {
  if (from_integer && is_integer(dtype)) return wrap_to(dtype, static_cast<WideInteger>(value));
  if (is_half(dtype) || dtype == DType::f8e4m3) value = round_to(DType::f32, value);
  return round_to(dtype, value);
}

Exact cast_to(DType dtype, const Scalar& value) {
  return value.is_integer() ? cast_to(dtype, static_cast<Exact>(value.integer()), true)
                            : cast_to(dtype, value.real(), false);
}

std::uint64_t bits_of(DType dtype, const Scalar& value) {
  std::uint64_t bits = 0;
  // The usual value, and the long way takes as long as a small kernel.
  if (value.real() == 0 && !std::signbit(value.real())) return bits;
  store(dtype, cast_to(dtype, value), reinterpret_cast<std::byte*>(&bits));
  return bits;
}

Exact load(DType dtype, const std::byte* element) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, size_of(dtype));
  if (dtype == DType::boolean) return static_cast<Exact>(bits);
  if (is_integer(dtype)) return wrap_to(dtype, bits);
  const std::uint64_t sign = 1ULL << (bit_width(dtype) - 1);
  const Exact magnitude = decode_magnitude(dtype, bits & (sign - 1));
  return (bits & sign) != 0 ? -magnitude : magnitude;
}

void store(DType dtype, Exact value, std::byte* element) {
  std::uint64_t bits = 0;
  if (dtype == DType::boolean || is_integer(dtype)) {
    bits = static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
  } else if (dtype == DType::f32) {
    bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  } else {
    bits = encode_magnitude(dtype, std::abs(value));
    if (std::signbit(value)) bits |= 1ULL << (bit_width(dtype) - 1);
  }
  std::memcpy(element, &bits, size_of(dtype));
}

}  // namespace stoker::ops
