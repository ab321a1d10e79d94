// What a plan makes of a product of one row and the small calls around it.
#include <gmock/gmock.h>

#include "kernels/support.hpp"
#include "runtime/combining.hpp"
#include "stoker/experimental/timeline.hpp"

namespace stoker::test {
namespace {

constexpr std::int64_t kHead = 32;
constexpr std::int64_t kOutputs = 6 * kHead;  // Two heads each of queries, keys and values.
constexpr std::int64_t kContext = 8;

struct Case {
  std::int64_t width;
  DType dtype;  ///< With f32 the weight is quantised.
  bool interleaved = false;
  bool paged = false;
  Contract contract = {};
};

class Combining : public OnEachDevice {
 protected:
  using Results = std::vector<Tensor>;

  void build(const Case& chosen) {
    case_ = chosen;
    x_ = random({1, case_.width});
    residual_ = random({1, case_.width});
    scales_ = random({case_.width});
    cos_ = random_floats(device(), {kContext, kHead}, ++seed_);
    sin_ = random_floats(device(), {kContext, kHead}, ++seed_);
    const Tensor weight = random({kOutputs, case_.width});
    weight_ = case_.dtype == DType::f32 ? pack(quantize(weight, {Format::q4_0}), Format::q4_0)
                                        : pack(weight.transpose(0, 1));
    position_ = indices(device(), {5});
    slot_ = indices(device(), {6});
  }

  Tensor random(const Dims& shape) { return random_floats(device(), shape, ++seed_, case_.dtype); }

  [[nodiscard]] Tensor project(const Tensor& x) const {
    return weight_.format() ? matmul_quant(x, weight_, {}, case_.contract)
                            : matmul(x, weight_, {}, case_.contract);
  }

  [[nodiscard]] Results gated() const {
    const auto [y, sum] = add_rms_norm(x_, residual_, scales_);
    const Tensor both = project(y);
    return {y, sum, both,
            swiglu(both.slice(1, 0, kOutputs / 2), both.slice(1, kOutputs / 2, kOutputs))};
  }

  [[nodiscard]] Results cached() const {
    const bool convert = case_.dtype == DType::f32;
    const Tensor cache =
        Tensor::empty(device(), convert ? DType::f16 : case_.dtype,
                      case_.paged ? Dims{2, kContext / 2, 4, kHead} : Dims{1, 4, kContext, kHead});
    fill(cache, {0});
    const Tensor heads = project(rms_norm(x_, scales_)).reshape({1, 6, 1, kHead});
    const Tensor turned = heads.slice(1, 0, 4);
    rope_into(turned, turned, cos_, sin_,
              {.interleaved = case_.interleaved, .positions = position_});
    const Tensor fresh = heads.slice(1, 2, 6);
    if (case_.paged) {
      paged_cache_write(cache, fresh.reshape({1, 4, kHead}), slot_, {.convert = convert});
    } else {
      cache_write_at(cache, fresh, slot_, {.dim = 2, .convert = convert});
    }
    return {heads, cache};
  }

  /// A plan of `calls`, which must give the bits that they give at once.
  Plan checked_plan(const std::function<Results()>& calls) const {
    Results planned;
    Plan plan = capture(device(), [&] { planned = calls(); });
    plan.run();
    const Results expected = calls();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(same_bits(planned[i], expected[i])) << "result " << i << " at " << case_.width;
    }
    return plan;
  }

  /// On a GPU the plan saves `saved` of the calls' `apart` launches.
  void expect_plan(std::size_t apart, std::size_t saved, const std::function<Results()>& calls) {
    EXPECT_EQ(checked_plan(calls).launches(), combines() ? apart - saved : apart);
  }

  [[nodiscard]] bool combines() const { return !combiners_of(device().info().backend).empty(); }

  /// Only a Vulkan device may, and its description says so.
  [[nodiscard]] bool lacks_matrices_of(DType half) const {
    const std::string description = device().info().description;
    if (description.ends_with("bf16 cooperative matrices")) return half == DType::bf16;
    return description.ends_with("cooperative matrices");
  }

  Case case_{};
  Tensor x_, residual_, scales_, cos_, sin_, position_, slot_;
  PackedWeight weight_;
  std::uint64_t seed_ = 0;
};
STOKER_ON_EACH_DEVICE(Combining);

TEST_P(Combining, ANormAProductAndAGateKeepTheirBits) {
  for (const Case& each : {Case{4096, DType::f32}, Case{576, DType::bf16}}) {
    build(each);
    expect_plan(3, 2, [&] { return gated(); });
  }
}

TEST_P(Combining, ANormAProductARopeAndACacheWriteKeepTheirBits) {
  for (const Case& each : {Case{96, DType::f32}, Case{2048, DType::bf16, true, true}}) {
    build(each);
    expect_plan(5, 3, [&] { return cached(); });
  }
}

// Hopper has another product for this, which takes only the calls after it.
TEST_P(Combining, AnInvariantProductTakesARopeAndACacheWriteToo) {
  const Contract invariant{.batch_invariant = true};
  for (const Case& each : {Case{544, DType::f32, false, true, invariant},
                           Case{544, DType::f32, true, false, invariant},
                           Case{1160, DType::f16, true, true, invariant},
                           Case{2048, DType::bf16, false, false, invariant}}) {
    build(each);
    // Without matrices of the weight's dtype the product is a tiled one, which takes no other call.
    const bool chained = combines() && (weight_.format() || !lacks_matrices_of(case_.dtype));
    EXPECT_LE(checked_plan([&] { return cached(); }).launches(), chained ? 3 : 5);
    (void)checked_plan([&] { return gated(); });
  }
}

TEST_P(Combining, ANormThatOverwritesItsInputStaysApart) {
  build({96, DType::f32});
  expect_plan(3, 0, [&]() -> Results {
    const Tensor x = copy(x_);
    rms_norm_into(x, x, scales_);
    return {project(x)};
  });
}

TEST_P(Combining, APositionOrASlotOutOfRangeIsStillAnError) {
  build({96, DType::f32});
  const Plan plan = capture(device(), [&] { (void)cached(); });
  const auto run_with = [&](std::int64_t position, std::int64_t slot) {
    position_.write(std::as_bytes(std::span(&position, 1)));
    slot_.write(std::as_bytes(std::span(&slot, 1)));
    plan.run();
    device().synchronize();
  };
  EXPECT_FAILS(out_of_range, "rope", run_with(kContext, 0));
  EXPECT_FAILS(out_of_range, "cache_write_at", run_with(0, -1));
}

TEST_P(Combining, ATimelineNamesAllTheCallsOfALaunch) {
  build({96, DType::f32});
  const Plan plan = capture(device(), [&] { (void)gated(); });
  const auto launches = experimental::timeline([&] { plan.run(); });
  EXPECT_EQ(launches.front().row->op,
            combines() ? "add_rms_norm+matmul_quant+swiglu" : "add_rms_norm");
  EXPECT_THAT(launches.back().call, testing::HasSubstr("gate f32 [1, 96]"));
}

}  // namespace
}  // namespace stoker::test
