#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "stoker/experimental/table.hpp"
#include "support/devices.hpp"

namespace stoker::test {

using Floats = std::vector<float>;

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr Contract kExact{.precision = Precision::strict, .batch_invariant = true};
inline constexpr Format kFormats[]{Format::q4_0, Format::q8_0, Format::q4_k, Format::q6_k};

const Device& cpu();

/// `values`, repeated to fill the shape.
Tensor floats(const Device& device, const Dims& shape, const Floats& values,
              DType dtype = DType::f32);
/// 0, 1, 2, ... in row-major order.
Tensor counting(const Device& device, const Dims& shape);
Tensor random_floats(const Device& device, const Dims& shape, std::uint64_t seed,
                     DType dtype = DType::f32);
/// All NaN, so that an element which a call leaves unwritten shows.
Tensor unwritten(const Device& device, const Dims& shape, DType dtype = DType::f32);
Tensor indices(const Device& device, const std::vector<std::int64_t>& values);

Floats values_of(const Tensor& tensor);
std::vector<std::byte> bits_of(const Tensor& tensor);

/// Whether `tensor` holds `expected`, repeated to fill it. NaN matches NaN.
testing::AssertionResult holds(const Tensor& tensor, const Floats& expected, float tolerance = 0);
testing::AssertionResult same_bits(const Tensor& a, const Tensor& b);
testing::AssertionResult fails(ErrorCode code, std::string_view words,
                               const std::function<void()>& action);

/// An allocator over a device's own, which counts its calls and can be made to run out.
struct Ledger {
  [[nodiscard]] Device open(const Device& device);

  int allocations = 0;
  std::size_t bytes_held = 0;
  std::size_t limit = std::numeric_limits<std::size_t>::max();
};

/// The record of an operator that doubles f32 values, under a new name. The table keeps what it is
/// given for good, so tests leave the built-in operators alone.
experimental::Operator doubling();
/// A correct CPU row of such an operator, for dense operands.
experimental::Kernel doubling_row(const experimental::Operator& op, std::string name);
bool is_built_in(std::string_view op);

}  // namespace stoker::test

/// The statement throws an Error with this code, whose message holds `words`.
#define EXPECT_FAILS(code, words, ...) \
  EXPECT_TRUE(stoker::test::fails(stoker::ErrorCode::code, words, [&] { (void)(__VA_ARGS__); }))
#define EXPECT_REFUSED(words, ...) EXPECT_FAILS(invalid_argument, words, __VA_ARGS__)
