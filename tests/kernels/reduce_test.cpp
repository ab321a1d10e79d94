// The errors of the reductions and cumsum, and the inputs on which they are known to go wrong.
#include <cmath>

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

TEST(ReductionErrors, NameTheirCause) {
  const Tensor x = floats(cpu(), {2, 3}, {1});
  const Tensor empty = floats(cpu(), {2, 0}, {1});
  EXPECT_REFUSED("`dims` is required", sum(x, {}));
  EXPECT_REFUSED("dims [1, -1] names axis 1 twice", mean(x, {.dims = {1, -1}}));
  EXPECT_REFUSED("dim 2 is out of range", amax(x, {.dims = {0, 2}}));
  EXPECT_REFUSED("dim -3 is out of range", cumsum(x, {.dim = -3}));
  EXPECT_REFUSED("axis 1 of [2, 0] is empty", amin(empty, {.dims = {0, 1}}));
  EXPECT_REFUSED("axis 1 of [2, 0] is empty", amax_to_shape(empty, {.shape = Dims{2, 1}}));
  EXPECT_REFUSED("[2] does not broadcast to x's, [2, 3]", sum_to_shape(x, {.shape = Dims{2}}));
  EXPECT_REFUSED("[1, 2, 3] does not broadcast", sum_to_shape(x, {.shape = Dims{1, 2, 3}}));
  EXPECT_REFUSED("must be f32 [2]", sum_into(unwritten(cpu(), {3}), x, {.dims = {1}}));
}

class Reductions : public OnEachDevice {
 protected:
  /// One element, seen in every place.
  [[nodiscard]] Tensor repeated(float value, const Dims& shape) const {
    return floats(device(), {1}, {value}).as_strided(shape, {0, 0}, 0);
  }
};
STOKER_ON_EACH_DEVICE(Reductions);

TEST_P(Reductions, OverNothingGiveZeroAndNan) {
  const Tensor empty = floats(device(), {3, 0, 2}, {1});
  const Tensor y = unwritten(device(), {3, 2});
  sum_into(y, empty, {.dims = {1}});
  EXPECT_TRUE(holds(y, {0}));
  mean_into(y, empty, {.dims = {1}});
  EXPECT_TRUE(holds(y, {kNan}));
  EXPECT_TRUE(holds(sum_to_shape(floats(device(), {}, {7}), {.shape = Dims{}}), {7}));
}

TEST_P(Reductions, AddHalvesInF32) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const auto& [shape, dim] : {std::pair{Dims{8, 4096}, 1}, {Dims{4096, 8}, 0}}) {
      const Tensor ones = floats(device(), shape, {1}, dtype);
      EXPECT_TRUE(holds(sum(ones, {.dims = {dim}}), {4096}));
      EXPECT_TRUE(holds(mean(ones, {.dims = {dim}}), {1}));
      EXPECT_TRUE(holds(cumsum(ones, {.dim = dim}).slice(dim, 4095, 4096), {4096}));
    }
  }
}

// A plain chain of additions is 1% out by then.
TEST_P(Reductions, StayAccurateOverAMillionTerms) {
  constexpr std::int64_t kCount = 1 << 20;
  constexpr float kTotal = 0.1F * kCount;
  const Tensor tenths = copy(repeated(0.1F, {kCount, 4}));
  for (const Contract& contract : {Contract{}, kExact}) {
    EXPECT_TRUE(holds(sum(tenths, {.dims = {0}}, contract), {kTotal}, 1e-5F * kTotal));
    EXPECT_TRUE(holds(mean(tenths, {.dims = {0, 1}}, contract), {0.1F}, 1e-6F));
    const Tensor sums = cumsum(tenths, {.dim = 0}, contract);
    EXPECT_TRUE(holds(sums.slice(0, kCount - 1, kCount), {kTotal}, 1e-5F * kTotal));
  }
}

TEST_P(Reductions, ReadBroadcastInputs) {
  const Tensor rows = counting(device(), {5}).as_strided({7, 5}, {0, 1}, 0);
  EXPECT_TRUE(holds(sum(rows, {.dims = {0}}), {0, 7, 14, 21, 28}));
  EXPECT_TRUE(holds(amax(rows, {.dims = {1}}), {4}));
  EXPECT_TRUE(holds(argmin(rows, {.dim = 0}), {0}));
  EXPECT_TRUE(holds(cumsum(rows, {.dim = 1}), {0, 1, 3, 6, 10}));
  EXPECT_TRUE(holds(sum(repeated(2, {30, 40}), {.dims = {0, 1}}), {2400}));
}

TEST_P(Reductions, FindTheFirstNanOrTieOfALongLine) {
  Floats values(70000, -kInfinity);
  const auto winners = [&] {
    const Tensor x = floats(device(), {70000}, values);
    return Floats{values_of(argmax(x, {.dim = 0}))[0], values_of(argmin(x, {.dim = 0}))[0]};
  };
  EXPECT_EQ(winners(), (Floats{0, 0}));
  values[69999] = values[40001] = 0.0F;
  values[33000] = -0.0F;
  EXPECT_EQ(winners(), (Floats{33000, 0}));
  values[69998] = kNan;
  values[50003] = -kNan;
  EXPECT_EQ(winners(), (Floats{50003, 50003}));
  EXPECT_TRUE(holds(amin(floats(device(), {70000}, values), {.dims = {0}}), {kNan}));
}

TEST_P(Reductions, GiveALineTheSameBitsInAnyBatchAndLayout) {
  const Tensor columns = random_floats(device(), {1500, 72}, 1);
  const Tensor alone = copy(columns.slice(1, 37, 38));
  const auto expect_invariant = [&](const auto& call) {
    EXPECT_TRUE(same_bits(call(columns).slice(1, 37, 38), call(alone)));
    EXPECT_TRUE(same_bits(call(columns.slice(1, 32, 40)).slice(1, 5, 6), call(alone)));
  };
  expect_invariant([](const Tensor& x) { return sum(x, {.dims = {0}, .keepdim = true}, kExact); });
  expect_invariant([](const Tensor& x) { return cumsum(x, {.dim = 0}, kExact); });
  expect_invariant([](const Tensor& x) { return log_softmax(x, {.dim = 0}, kExact); });
}

}  // namespace
}  // namespace stoker::test
