#include "backends/cpu/line.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "backends/cpu/simd/halves.hpp"
#include "core/dtypes.hpp"
#include "core/fail.hpp"

namespace stoker::cpu {
namespace {

/// Elements that pass through an intermediate type at a time.
constexpr std::int64_t kChunk = 256;

float from_f8(std::uint8_t bits) {
  const int exponent = bits >> 3 & 15;
  const int significand = (bits & 7) + (exponent > 0 ? 8 : 0);
  const float magnitude = (bits & 0x7f) == 0x7f
                              ? std::numeric_limits<float>::quiet_NaN()
                              : static_cast<float>(significand << std::max(exponent, 1)) * 0x1p-10F;
  return bits < 0x80 ? magnitude : -magnitude;
}

std::uint8_t to_f8(float value, bool saturate) {
  const float magnitude = std::abs(value);
  const auto word = std::bit_cast<std::uint32_t>(magnitude);
  // At 2^14 an f32's last bit is worth the least subnormal, so the addition does the rounding.
  const std::uint32_t bits = magnitude < 0x1p-6F
                                 ? std::bit_cast<std::uint32_t>(magnitude + 0x1p14F) & 15U
                                 : (word - (120U << 23U) + 0x7ffffU + (word >> 20U & 1U)) >> 20U;
  const std::uint32_t largest = saturate && !std::isnan(value) ? 0x7e : 0x7f;
  return static_cast<std::uint8_t>(std::min(bits, largest) | (std::signbit(value) ? 0x80U : 0U));
}

template <class To, class From>
To cast_number(From value) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

template <class From, class To, class Function>
void map(const Line& from, const Line& to, std::int64_t count, Function function) {
  const From* source = from.as<From>();
  To* target = to.as<To>();
  if (from.stride == 0 && to.stride == 1) {
    std::fill_n(target, count, function(*source));
    return;
  }
  const std::int64_t source_stride = from.stride;
  const std::int64_t target_stride = to.stride;
  for (std::int64_t i = 0; i < count; ++i) {
    target[i * target_stride] = function(source[i * source_stride]);
  }
}

template <class From, class To>
void map_numbers(const Line& from, const Line& to, std::int64_t count) {
  map<From, To>(from, to, count, [](From value) { return cast_number<To>(value); });
}

void move_bits(const Line& from, const Line& to, std::int64_t count) {
  const std::size_t size = size_of(from.dtype);
  if (from.stride == 1 && to.stride == 1) {
    std::memmove(to.data, from.data, static_cast<std::size_t>(count) * size);
    return;
  }
  switch (size) {
    case 1: map_numbers<std::uint8_t, std::uint8_t>(from, to, count); break;
    case 2: map_numbers<std::uint16_t, std::uint16_t>(from, to, count); break;
    case 4: map_numbers<std::uint32_t, std::uint32_t>(from, to, count); break;
    default: map_numbers<std::uint64_t, std::uint64_t>(from, to, count);
  }
}

/// Calls `function` with a value of the C++ type of `dtype`, which is f64, f32 or an integer.
template <class Function>
void with_number_type(DType dtype, const Function& function) {
  // NOLINTBEGIN(bugprone-branch-clone): the arguments' types differ
  switch (dtype) {
    case DType::f64: function(double{}); break;
    case DType::f32: function(float{}); break;
    case DType::u8: function(std::uint8_t{}); break;
    case DType::i8: function(std::int8_t{}); break;
    case DType::i16: function(std::int16_t{}); break;
    case DType::i32: function(std::int32_t{}); break;
    case DType::u32: function(std::uint32_t{}); break;
    default: function(std::int64_t{});
  }
  // NOLINTEND(bugprone-branch-clone)
}

template <class T>
void convert_through(const Line& from, const Line& to, std::int64_t count, bool saturate) {
  std::array<T, kChunk> chunk;
  for (std::int64_t done = 0; done < count; done += kChunk) {
    const std::int64_t size = std::min(kChunk, count - done);
    convert(from.from(done), Line::over(chunk.data()), size);
    convert(Line::over(chunk.data()), to.from(done), size, saturate);
  }
}

/// Between f32 and a half type. The vector code takes dense arrays, so others are gathered first.
void convert_halves(const Line& from, const Line& to, std::int64_t count) {
  if (from.stride == 1 && to.stride == 1) {
    if (to.dtype == DType::f32) {
      half_kernels(from.dtype).widen(from.as<std::uint16_t>(), to.as<float>(), count);
    } else {
      half_kernels(to.dtype).narrow(from.as<float>(), to.as<std::uint16_t>(), count);
    }
    return;
  }
  alignas(float) std::array<std::byte, kChunk * sizeof(float)> chunk;
  const Line dense{chunk.data(), from.stride != 1 ? from.dtype : to.dtype};
  for (std::int64_t done = 0; done < count; done += kChunk) {
    const std::int64_t size = std::min(kChunk, count - done);
    convert(from.from(done), dense, size);
    convert(dense, to.from(done), size);
  }
}

bool is_narrow_float(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f8e4m3;
}

/// From or to a float type narrower than f32, which is always reached through f32.
void convert_narrow(const Line& from, const Line& to, std::int64_t count, bool saturate) {
  if (from.dtype != DType::f32 && to.dtype != DType::f32) {
    convert_through<float>(from, to, count, saturate);
  } else if (from.dtype == DType::f8e4m3) {
    map<std::uint8_t, float>(from, to, count, from_f8);
  } else if (to.dtype == DType::f8e4m3) {
    map<float, std::uint8_t>(from, to, count, [&](float value) { return to_f8(value, saturate); });
  } else {
    convert_halves(from, to, count);
  }
}

/// From T, which holds every value of its kind.
template <class T>
void convert_wide(const Line& from, const Line& to, std::int64_t count) {
  if (to.dtype == DType::boolean) {
    map<T, std::uint8_t>(from, to, count, [](T value) { return value != 0; });
  } else {
    with_number_type(to.dtype, [&]<class To>(To) { map_numbers<T, To>(from, to, count); });
  }
}

}  // namespace

void convert(const Line& from, const Line& to, std::int64_t count, bool saturate) {
  if (count == 0) return;  // An empty tensor has no address, which memmove does not take.
  if (from.dtype == to.dtype) {
    move_bits(from, to, count);
  } else if (is_narrow_float(from.dtype) || is_narrow_float(to.dtype)) {
    convert_narrow(from, to, count, saturate);
  } else if (from.dtype == DType::f32) {
    convert_wide<float>(from, to, count);
  } else if (from.dtype == DType::f64) {
    convert_wide<double>(from, to, count);
  } else if (from.dtype == DType::i64) {
    convert_wide<std::int64_t>(from, to, count);
  } else if (to.dtype != DType::i64) {
    convert_through<std::int64_t>(from, to, count, saturate);
  } else if (from.dtype == DType::boolean) {
    map<std::uint8_t, std::int64_t>(from, to, count, [](std::uint8_t value) { return value != 0; });
  } else {
    with_number_type(from.dtype,
                     [&]<class From>(From) { map_numbers<From, std::int64_t>(from, to, count); });
  }
}

std::int64_t checked_index(const Line& indices, std::int64_t limit, std::string_view what) {
  const auto index = element<std::int64_t>(indices);
  if (index < 0 || index >= limit) {
    fail(ErrorCode::out_of_range, "{} {} is outside [0, {}]", what, index, limit - 1);
  }
  return index;
}

}  // namespace stoker::cpu
