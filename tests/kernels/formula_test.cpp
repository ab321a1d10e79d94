#include <optional>

#include "expr/graph.hpp"
#include "kernels/support.hpp"

namespace stoker::test {
namespace {

using Formulas = OnEachDevice;
STOKER_ON_EACH_DEVICE(Formulas);

TEST_P(Formulas, RunOverTheBroadcastOfTheirInputs) {
  const Tensor row = counting(device(), {3});
  const Tensor column = floats(device(), {2, 1}, {10, -10});
  const Floats expected{10, 10, 11, -10, -10, -9};
  EXPECT_TRUE(holds(fuse([](const auto& a, const auto& b) { return relu(a - 1) + b; })(row, column),
                    expected));
  EXPECT_TRUE(holds(Formula::parse(" add(relu(sub(x0, 1e0)),x1 ) ")(row, column), expected));
}

TEST_P(Formulas, TakeEightInputsAndWriteInPlace) {
  const Formula sum = fuse([](const auto& a, const auto& b, const auto& c, const auto& d,
                              const auto& e, const auto& f, const auto& g,
                              const auto& h) { return a + b + c + d + e + f + g + 2 * h; });
  const Tensor x = counting(device(), {3});
  sum.apply_into(x, std::vector(8, x));
  EXPECT_TRUE(holds(x, {0, 9, 18}));
}

TEST_P(Formulas, RoundOnlyTheirResult) {
  const Tensor x = floats(device(), {5}, {1000}, DType::f16);
  EXPECT_TRUE(holds(div(mul(x, x), x), {kInfinity}));
  EXPECT_TRUE(holds(fuse([](const auto& a) { return a * a / a; })(x), {1000}));
}

TEST_P(Formulas, AreNotRewrittenInWaysThatChangeSpecialValues) {
  const Tensor x = floats(device(), {3}, {kInfinity, kNan, 1});
  EXPECT_TRUE(holds(Formula::parse("mul(x0, 0)")(x), {kNan, kNan, 0}));
  EXPECT_TRUE(holds(Formula::parse("div(0, x0)")(x), {0, kNan, 0}));
  EXPECT_TRUE(holds(Formula::parse("remainder(x0, 0)")(x), {kNan}));
  EXPECT_TRUE(holds(Formula::parse("sub(x0, x0)")(x), {kNan, kNan, 0}));
  EXPECT_TRUE(
      holds(Formula::parse("sub(div(x0, 0), div(x0, -0))")(x), {kInfinity, kNan, kInfinity}));
}

TEST_P(Formulas, ChooseWithComparisonsAndMasks) {
  const Tensor x = floats(device(), {4}, {-2, kNan, 0, 3});
  const Formula leaky = fuse([](const auto& a) { return where(a >= 0, a, 0.5 * a); });
  EXPECT_TRUE(holds(leaky(x), {-1, kNan, 0, 3}));
  // Any byte but 0 is true, and counts as 1.
  const Tensor mask =
      Tensor::from_host(device(), DType::boolean, {4}, std::as_bytes(std::span("\7\0\377\1", 4)));
  EXPECT_TRUE(holds(Formula::parse("add(where(x0, x1, 5), x0)")(mask, x), {-1, 5, 1, 4}));
}

TEST_P(Formulas, MayHoldManyValuesAtOnce) {
  const Formula nested = fuse([](const Expr& a) {
    Expr total = a;
    for (int i = 1; i <= 80; ++i) total = total - (a + i);
    return total;
  });
  EXPECT_TRUE(holds(nested(floats(device(), {300}, {1, 2})), {-3319, -3398}));
}

TEST_P(Formulas, KeepNanInTheVectorBodyTheTailAndFusedForms) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor x = floats(device(), {3 * 91}, {kNan, -1, 2}, dtype);
    const Tensor one = floats(device(), x.shape(), {1}, dtype);
    EXPECT_TRUE(holds(maximum(x, one), {kNan, 1, 2}));
    EXPECT_TRUE(holds(maximum(one, x), {kNan, 1, 2}));
    EXPECT_TRUE(holds(minimum(x, one), {kNan, -1, 1}));
    EXPECT_TRUE(holds(minimum(one, x), {kNan, -1, 1}));
    EXPECT_TRUE(holds(clamp(x, {0, 1}), {kNan, 0, 1}));
    EXPECT_TRUE(holds(Formula::parse("minimum(1, maximum(0, x0))")(x), {kNan, 0, 1}));
    EXPECT_TRUE(holds(where(eq(x, x), x, one), {1, -1, 2}));
  }
}

TEST_P(Formulas, GiveTheSameBitsOnTensorsLargerThanAnyCache) {
  if (device().info().software) GTEST_SKIP() << "it takes too long in software";
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Tensor row = random_floats(device(), {4101}, 1, dtype);
    const Dims shape{3100, 4101};
    const Tensor x = copy(row.broadcast_to(shape));
    EXPECT_TRUE(same_bits(tanh(x), tanh(row).broadcast_to(shape)));
    EXPECT_TRUE(same_bits(mul(x, row), mul(row, row).broadcast_to(shape)));
  }
}

TEST_P(Formulas, AnIntegerDivisorOfZeroIsAnError) {
  const Tensor a = Tensor::from_host(device(), {3}, std::vector<std::int32_t>{7, -7, 7});
  const Tensor b = Tensor::from_host(device(), {3}, std::vector<std::int32_t>{-2, 2, 0});
  EXPECT_FAILS(out_of_range, "remainder: an integer divisor is 0",
               remainder(a, b).to_vector<std::int32_t>());
  EXPECT_TRUE(holds(remainder(a.slice(0, 0, 2), b.slice(0, 0, 2)), {-1, 1}));
}

TEST(Elementwise, ChecksOptionsAndMasks) {
  const Tensor x = counting(cpu(), {2});
  const Tensor whole = cast(x, {DType::i32});
  EXPECT_REFUSED("scale must be an integer for i32, got 0.5", affine(whole, {0.5}));
  EXPECT_REFUSED("max must be an integer for i32, got 1.5", clamp(whole, {.max = 1.5}));
  EXPECT_REFUSED("n must be within the range of i32", pow_int(x, {1LL << 31}));
  EXPECT_REFUSED("mask must have one of the dtypes bool, u8, got f32", where(x, x, x));
  EXPECT_REFUSED("got the dtypes (f32, i32)", where(eq(x, x), x, whole));
  EXPECT_REFUSED("the option `value` is required", masked_fill(x, eq(x, x), {}));
  EXPECT_REFUSED("mask [2, 2] does not broadcast to x [2]",
                 masked_fill(x, eq(x, x).broadcast_to({2, 2}), {0}));
}

TEST(Tracing, SharesRepeatedSteps) {
  const Formula traced = fuse([](const auto& a) { return exp(a) * exp(a); });
  EXPECT_EQ(traced.graph().nodes.size(), 3U);
  EXPECT_EQ(to_string(traced), "mul(exp(x0), exp(x0))");
}

TEST(Tracing, TextTakesParametersByPositionOrByName) {
  const std::string expected = to_string(
      fuse([](const auto& a) { return clamp(affine(pow_int(a, {-2}), {2, 0.5}), {.max = 6}); }));
  for (const char* source : {"clamp(affine(pow_int(x0, -2), 2, 0.5), -inf, 6)",
                             "clamp(affine(pow_int(x0, n = -2), shift=.5, scale=+2), max=6)"}) {
    EXPECT_EQ(to_string(Formula::parse(source)), expected);
  }
}

TEST(Tracing, RefusesTextThatIsNoFormula) {
  EXPECT_REFUSED("there is no operator 'cosh'", Formula::parse("cosh(x0)"));
  EXPECT_REFUSED("'softmax' is not an elementwise operator", Formula::parse("softmax(x0)"));
  EXPECT_REFUSED("add: expected 2 inputs, got 1", Formula::parse("add(x0)"));
  EXPECT_REFUSED("clamp has no parameter 'low'", Formula::parse("clamp(x0, low=1)"));
  EXPECT_REFUSED("min of clamp must be a number, got 'x1'", Formula::parse("clamp(x0, x1)"));
  EXPECT_REFUSED("n of pow_int: expected an integer", Formula::parse("pow_int(x0, 0.5)"));
  EXPECT_REFUSED("the option `n` is required", Formula::parse("pow_int(x0)"));
  EXPECT_REFUSED("expected ')' to close neg", Formula::parse("neg(x0"));
  EXPECT_REFUSED("goes on after its end: '+ 1'", Formula::parse("x0 + 1"));
  EXPECT_REFUSED("expected an input, a number or a call, got ''", Formula::parse(""));
  EXPECT_REFUSED("at most 8 inputs, got 'x8'", Formula::parse("x8"));
  std::string deep;
  for (int i = 0; i < 10000; ++i) deep += "neg(";
  EXPECT_REFUSED("at most 256 steps", Formula::parse(deep));
  EXPECT_REFUSED("at most 65536 bytes", Formula::parse(deep + deep));
}

TEST(Tracing, RefusesAFunctionThatIsTooLongOrUsesAnothersArgument) {
  std::optional<Expr> escaped;
  const auto endless = [&](Expr x) -> Expr {
    escaped = x;
    for (;;) x = x + 1;
  };
  EXPECT_REFUSED("at most 256 steps", fuse(endless));
  EXPECT_REFUSED("of another formula", fuse([&](const Expr& x) { return x + *escaped; }));
  EXPECT_REFUSED("needs a function", Formula(1, {}));
}

TEST(Tracing, ChecksTheInputsOfACall) {
  const Tensor x = counting(cpu(), {2});
  const Formula product = Formula::parse("mul(x0, x1)");
  EXPECT_REFUSED("uses x1, which was not given", product(x));
  EXPECT_REFUSED("x1 is f16, but an input before it is f32",
                 product(x, cast(x, {.to = DType::f16})));
  EXPECT_REFUSED("x1 must be a float or a mask, got i32", product(x, cast(x, {DType::i32})));
  EXPECT_REFUSED("one must be a float", product(eq(x, x), eq(x, x)));
  EXPECT_REFUSED("at most 8 inputs, got 9", product.apply(std::vector(9, x)));
  EXPECT_REFUSED("no formula was given", Formula()(x));
}

}  // namespace
}  // namespace stoker::test
