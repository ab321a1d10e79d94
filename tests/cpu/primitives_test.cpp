// The vector primitives against the C library, over the whole range of f32.
#include "backends/cpu/simd/primitives.hpp"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "backends/cpu/line.hpp"
#include "cpu/targets.hpp"
#include "ops/quant/blocks.hpp"

namespace stoker::cpu {
namespace {

using expr::Primitive;
using Limits = std::numeric_limits<float>;

using Primitives = OnEachTarget;
STOKER_ON_EACH_TARGET(Primitives);

/// The special values, and 200,000 bit patterns spread over all the others.
std::vector<float> all_kinds_of_float() {
  std::vector<float> values{
      0.0F, -0.0F, -1, Limits::max(), Limits::infinity(), -Limits::infinity()};
  for (std::uint64_t bits = 1; bits >> 32 == 0; bits += 20483) {
    values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  return values;
}

double ulps_between(float actual, double exact) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(actual) ? 0 : kWrong;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(exact)) return kWrong;
  if (std::isinf(rounded)) return actual == rounded ? 0 : kWrong;
  const double ulp = std::ldexp(1.0, std::ilogb(std::max(std::abs(rounded), Limits::min())) - 23);
  return std::abs(actual - exact) / ulp;
}

void expect_within(double ulps, Primitive primitive, double (*exact)(double)) {
  const std::vector<float> x = all_kinds_of_float();
  std::vector<float> y(x.size());
  const float* operand = x.data();
  apply(primitive, &operand, y.data(), std::ssize(x));
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_LE(ulps_between(y[i], exact(x[i])), ulps) << to_string(primitive) << " of " << x[i];
  }
}

TEST_P(Primitives, OfOneOperand) {
  expect_within(2, Primitive::exp, std::exp);
  expect_within(3, Primitive::expm1, std::expm1);
  expect_within(3, Primitive::log, std::log);
  expect_within(3, Primitive::log1p, std::log1p);
  expect_within(3, Primitive::sin, std::sin);
  expect_within(3, Primitive::cos, std::cos);
  expect_within(3, Primitive::tanh, std::tanh);
  expect_within(3, Primitive::erf, std::erf);
  expect_within(0, Primitive::floor, std::floor);
  expect_within(0, Primitive::ceil, std::ceil);
  expect_within(0, Primitive::round, std::rint);
}

TEST_P(Primitives, PowersOverTheWholeRangeOfResults) {
  const std::vector<float> bases = all_kinds_of_float();
  std::vector<float> powers;
  powers.reserve(bases.size());
  for (const float base : bases) {
    const auto log2_of_result = static_cast<float>(powers.size() % 281) - 152;
    powers.push_back(std::rint(8 * log2_of_result / std::log2(std::abs(base))) / 8);
  }
  std::vector<float> y(bases.size());
  apply(Primitive::pow, std::array<const float*, 2>{bases.data(), powers.data()}.data(), y.data(),
        std::ssize(y));
  for (std::size_t i = 0; i < y.size(); ++i) {
    ASSERT_LE(ulps_between(y[i], std::pow(double{bases[i]}, double{powers[i]})), 4)
        << bases[i] << " to the power " << powers[i];
  }
}

TEST_P(Primitives, F16ConversionsMatchTheScalarOnes) {
  const std::vector<float> x = all_kinds_of_float();
  std::vector<std::uint16_t> halves(x.size());
  std::vector<float> y(x.size());
  const Line narrow{reinterpret_cast<std::byte*>(halves.data()), DType::f16};
  convert(Line::over(x.data()), narrow, std::ssize(x));
  convert(narrow, Line::over(y.data()), std::ssize(x));
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_EQ(ulps_between(y[i], quant::from_half(quant::to_half(x[i]))), 0) << x[i];
  }
}

}  // namespace
}  // namespace stoker::cpu
