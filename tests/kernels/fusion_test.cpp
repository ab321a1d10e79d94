// What a plan makes of chains of elementwise calls.
#include <random>

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

class Fusion : public OnEachDevice {
 protected:
  /// The launches of a plan of `calls`, which must give the bits that they give at once.
  std::size_t launches(const std::function<Tensor()>& calls) {
    Tensor planned;
    const Plan plan = capture(device(), [&] { planned = calls(); });
    plan.run();
    EXPECT_TRUE(same_bits(planned, calls()));
    return plan.launches();
  }

  Tensor random(const Dims& shape, DType dtype = DType::f32) {
    return random_floats(device(), shape, ++seed_, dtype);
  }

 private:
  std::uint64_t seed_ = 0;
};
STOKER_ON_EACH_DEVICE(Fusion);

TEST_P(Fusion, AChainIsOneLaunchWithTheSameBits) {
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    const Tensor x = random({5, 64}, dtype);
    const Tensor row = random({64}, dtype);
    EXPECT_EQ(launches([&] {
                const Tensor shared = add(mul(x, row), x);
                const Tensor gated = where(gt(shared, row), silu(shared), affine(shared, {0.1, 3}));
                return square(masked_fill(gated, lt(x, row), {0.3}));
              }),
              1U);
  }
}

TEST_P(Fusion, TakesInCastsAmongNarrowFloats) {
  const Tensor x = random({300}, DType::bf16);
  const Tensor y = random({300});
  EXPECT_EQ(launches([&] {
              const Tensor positive = cast(gt(y, neg(y)), {DType::f32});
              const Tensor narrow =
                  cast(mul(add(cast(x, {DType::f32}), y), positive), {DType::f16});
              return exp(narrow);
            }),
            1U);
}

TEST_P(Fusion, OnlyFastCallsSkipTheRoundingsBetweenThem) {
  const Tensor x = floats(device(), {5}, {1000}, DType::f16);
  for (const Precision precision : {Precision::standard, Precision::fast}) {
    Tensor y;
    capture(device(), [&] { y = div(mul(x, x, {precision}), x, {precision}); }).run();
    EXPECT_TRUE(holds(y, {precision == Precision::fast ? 1000 : kInfinity}));
  }
}

TEST_P(Fusion, JoinsUpdatesInPlace) {
  const Tensor x = floats(device(), {4}, {-3, 1});
  const Plan plan = capture(device(), [&] {
    add_into(x, x, x);
    relu_into(x, x);
    affine_into(x, x, {.shift = 1});
  });
  plan.run();
  EXPECT_EQ(plan.launches(), 1U);
  EXPECT_TRUE(holds(x, {1, 3}));
}

TEST_P(Fusion, LeavesAResultThatIsNeededElsewhere) {
  const Tensor x = random({4, 4});
  Tensor kept;
  EXPECT_EQ(launches([&] { return exp(kept = neg(x)); }), 2U);
  EXPECT_EQ(launches([&] {
              const Tensor t = neg(x);
              const Tensor u = exp(t);
              return matmul(u, t);
            }),
            3U);
  EXPECT_EQ(launches([&] {
              const Tensor t = neg(x);
              return add(t, t.transpose(0, 1));
            }),
            2U);
}

TEST_P(Fusion, DoesNotReadAnInputAfterItHasChanged) {
  const Tensor x = random({4, 4});
  EXPECT_EQ(launches([&] {
              const Tensor own = copy(x);
              const Tensor before = neg(own);
              softmax_into(own, own);
              return add(before, own);
            }),
            4U);
  EXPECT_EQ(launches([&] {
              Tensor own = copy(x);
              exp_into(own, neg(own.transpose(0, 1)));
              return own;
            }),
            3U);
}

TEST_P(Fusion, CutsAChainWithTooManyInputs) {
  std::vector<Tensor> terms(12);
  for (Tensor& term : terms) term = random({8});
  EXPECT_EQ(launches([&] {
              Tensor total = terms[0];
              for (const Tensor& term : std::span(terms).subspan(1)) total = add(total, term);
              return total;
            }),
            2U);
}

/// Calls among a few buffers and their transposes, some in place and some to new tensors.
Tensor random_program(const Tensor& start, unsigned seed) {
  std::mt19937 choose(seed);
  std::array values{copy(start), neg(start), abs(start)};
  const auto any = [&] {
    const Tensor& value = values.at(choose() % values.size());
    return choose() % 8 == 0 ? value.transpose(0, 1) : value;
  };
  for (int step = 0; step < 12; ++step) {
    const Tensor a = any();
    const Tensor b = any();
    Tensor& target = values.at(choose() % values.size());
    switch (choose() % 5) {
      case 0: target = sub(a, b); break;
      case 1: target = tanh(a); break;
      case 2: mul_into(target, a, b); break;
      case 3: affine_into(target, a, {0.7, 1}); break;
      default: copy_into(target, a);
    }
  }
  return add(values[0], values[1]);
}

TEST_P(Fusion, KeepsTheBitsOfRandomPrograms) {
  const Tensor start = random({8, 8}, DType::bf16);
  // A GPU compiles a kernel for each chain.
  const unsigned programs = device().info().backend == Backend::cpu ? 500 : 4;
  for (unsigned seed = 0; seed < programs; ++seed) {
    SCOPED_TRACE(seed);
    launches([&] { return random_program(start, seed); });
  }
}

}  // namespace
}  // namespace stoker::test
