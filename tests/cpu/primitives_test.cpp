// The vector primitives against the C library, over the whole range of f32.
#include "backends/cpu/simd/primitives.hpp"

#include <gtest/gtest.h>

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

/// The special values, and a million bit patterns spread over all the others.
std::vector<float> all_kinds_of_float() {
  std::vector<float> values{
      0.0F, -0.0F, -1, Limits::max(), Limits::infinity(), -Limits::infinity()};
  for (std::uint64_t bits = 1; bits >> 32 == 0; bits += 4099) {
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

TEST_P(Primitives, Exp) { expect_within(2, Primitive::exp, std::exp); }
TEST_P(Primitives, Tanh) { expect_within(3, Primitive::tanh, std::tanh); }
TEST_P(Primitives, Log1p) { expect_within(3, Primitive::log1p, std::log1p); }
TEST_P(Primitives, Erf) { expect_within(4, Primitive::erf, std::erf); }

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
