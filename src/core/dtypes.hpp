// The families of dtypes that operators are defined on.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "stoker/dtype.hpp"

namespace stoker {

inline constexpr std::array kAllDTypes{DType::f64, DType::f32, DType::f16,    DType::bf16,
                                       DType::u8,  DType::i8,  DType::i16,    DType::i32,
                                       DType::u32, DType::i64, DType::f8e4m3, DType::boolean};
inline constexpr std::span<const DType> kNumbers = std::span(kAllDTypes).first(10);
inline constexpr std::span<const DType> kFloats = kNumbers.first(4);
inline constexpr std::span<const DType> kHalves = kFloats.last(2);
inline constexpr std::span<const DType> kIntegers = kNumbers.last(6);
inline constexpr std::span<const DType> kIndices = kIntegers.last(3);

constexpr bool is_among(DType dtype, std::span<const DType> family) {
  return std::ranges::find(family, dtype) != family.end();
}
constexpr bool is_float(DType dtype) { return is_among(dtype, kFloats); }
constexpr bool is_half(DType dtype) { return is_among(dtype, kHalves); }
constexpr bool is_integer(DType dtype) { return is_among(dtype, kIntegers); }
constexpr bool is_index(DType dtype) { return is_among(dtype, kIndices); }

/// What arithmetic on `dtype` is done in. Integers wrap when the result is narrowed again.
constexpr DType accumulator_of(DType dtype) {
  if (is_integer(dtype)) return DType::i64;
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

}  // namespace stoker
