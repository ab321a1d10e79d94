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
  EXPECT_TRUE(holds(Formula::parse("sub(x0, x0)")(x), {kNan, kNan, 0}));
  EXPECT_TRUE(
      holds(Formula::parse("sub(div(x0, 0), div(x0, -0))")(x), {kInfinity, kNan, kInfinity}));
}

TEST(Tracing, SharesRepeatedSteps) {
  const Formula traced = fuse([](const auto& a) { return exp(a) * exp(a); });
  EXPECT_EQ(traced.graph().nodes.size(), 3U);
  EXPECT_EQ(traced.graph().source(DType::f32),
            Formula::parse("mul(exp(x0), exp(x0))").graph().source(DType::f32));
}

TEST(Tracing, RefusesTextThatIsNoFormula) {
  EXPECT_REFUSED("there is no operator 'cosh'", Formula::parse("cosh(x0)"));
  EXPECT_REFUSED("add: expected 2 inputs, got 1", Formula::parse("add(x0)"));
  EXPECT_REFUSED("expected ')' to close neg", Formula::parse("neg(x0"));
  EXPECT_REFUSED("goes on after its end: '+ 1'", Formula::parse("x0 + 1"));
  EXPECT_REFUSED("expected an input, a number or a call, got ''", Formula::parse(""));
  EXPECT_REFUSED("at most 8 inputs, got 'x8'", Formula::parse("x8"));
  std::string deep;
  for (int i = 0; i < 100000; ++i) deep += "neg(";
  EXPECT_REFUSED("at most 256 steps", Formula::parse(deep));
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
  EXPECT_REFUSED("x1 is f16, but x0 is f32", product(x, cast(x, {.to = DType::f16})));
  EXPECT_REFUSED("at most 8 inputs, got 9", product.apply(std::vector(9, x)));
  EXPECT_REFUSED("no formula was given", Formula()(x));
}

}  // namespace
}  // namespace stoker::test
