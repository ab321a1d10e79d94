#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace stoker {

/// The type of a tensor's elements. `f8e4m3` and `boolean` are for storage only.
enum class DType : std::uint8_t {
  f64,
  f32,
  f16,
  bf16,
  u8,
  i8,
  i16,
  i32,
  u32,
  i64,
  f8e4m3,
  boolean
};

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) {
  using enum DType;
  if (dtype == f64 || dtype == i64) return 8;
  if (dtype == f32 || dtype == i32 || dtype == u32) return 4;
  if (dtype == f16 || dtype == bf16 || dtype == i16) return 2;
  return 1;
}

/// The dtype of a C++ arithmetic type.
template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_same_v<T, double> || std::is_same_v<T, float> ||
                    std::is_same_v<T, std::uint8_t> || std::is_same_v<T, std::uint32_t> ||
                    (std::is_integral_v<T> && std::is_signed_v<T>),
                "this type has no dtype");
  using enum DType;
  if (std::is_floating_point_v<T>) return sizeof(T) == 8 ? f64 : f32;
  if (std::is_unsigned_v<T>) return sizeof(T) == 4 ? u32 : u8;
  if (sizeof(T) <= 2) return sizeof(T) == 2 ? i16 : i8;
  return sizeof(T) == 8 ? i64 : i32;
}

/// The enumerator's name, except that `boolean` is "bool".
std::string_view to_string(DType dtype);
DType parse_dtype(std::string_view name);

}  // namespace stoker
