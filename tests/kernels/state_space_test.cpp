// causal_conv1d and the scans: sequences in pieces, states written in place, and hard inputs.
#include <cmath>

#include "kernels/support.hpp"

namespace stoker::test {
namespace {

constexpr Contract kInvariant{.batch_invariant = true};
constexpr SsdScanOptions kChunks{.chunk_size = 64};

/// The operands of either scan, by the rank of x.
struct Scan {
  [[nodiscard]] Scan steps(std::int64_t begin, std::int64_t end) const {
    return {x.slice(1, begin, end), dt.slice(1, begin, end), a, b.slice(1, begin, end),
            c.slice(1, begin, end)};
  }
  [[nodiscard]] ScanResult operator()(const Tensor& h0 = {}, const Contract& contract = {}) const {
    return x.rank() == 3 ? selective_scan(x, dt, a, b, c, h0, {}, contract)
                         : ssd_scan(x, dt, a, b, c, h0, kChunks, contract);
  }
  void into(const ScanResult& out, const Tensor& h0, const Contract& contract = {}) const {
    x.rank() == 3 ? selective_scan_into(out, x, dt, a, b, c, h0, {}, contract)
                  : ssd_scan_into(out, x, dt, a, b, c, h0, kChunks, contract);
  }

  Tensor x, dt, a, b, c;
};

class StateSpace : public OnEachDevice {
 protected:
  [[nodiscard]] Tensor make(const Dims& shape, const Floats& values,
                            DType dtype = DType::f32) const {
    return floats(device(), shape, values, dtype);
  }

  /// Both scans on 8 channels of 16 states.
  [[nodiscard]] std::vector<Scan> random_scans(std::int64_t batch, std::int64_t steps) const {
    const Tensor x = random_floats(device(), {batch, steps, 8}, 1);
    const Tensor b = random_floats(device(), {batch, steps, 16}, 2);
    const Tensor c = random_floats(device(), {batch, steps, 16}, 3);
    const Floats deltas{0.01F, 0.2F, 0.003F, 0.05F, 0.1F, 0.02F, 0.07F};
    return {
        {x, make(x.shape(), deltas), make({8, 16}, {-0.1F, -1, -5}), b, c},
        {x.reshape({batch, steps, 2, 4}), make({batch, steps, 2}, deltas), make({2}, {-0.1F, -3}),
         b.reshape({batch, steps, 1, 16}), c.reshape({batch, steps, 1, 16})}};
  }

  /// Both scans on 4 channels, with every operand constant. The 16 states sum to y = h.
  [[nodiscard]] std::vector<Scan> constant_scans(std::int64_t batch, std::int64_t steps, float a,
                                                 DType dtype) const {
    const Tensor x = make({batch, steps, 4}, {1}, dtype);
    const Tensor b = make({batch, steps, 16}, {1}, dtype);
    const Tensor c = make(b.shape(), {1.0F / 16}, dtype);
    return {{x, x, make({4, 16}, {a}, dtype), b, c},
            {x.reshape({batch, steps, 1, 4}), make({batch, steps, 1}, {1}, dtype),
             make({1}, {a}, dtype), b.reshape({batch, steps, 1, 16}),
             c.reshape({batch, steps, 1, 16})}};
  }
};
STOKER_ON_EACH_DEVICE(StateSpace);

TEST_P(StateSpace, AScanInPiecesGivesWhatItGivesWhole) {
  for (const Scan& scan : random_scans(2, 170)) {
    for (const Contract& contract : {Contract{}, kInvariant}) {
      const ScanResult whole = scan({}, contract);
      const ScanResult pieces{unwritten(device(), whole.y.shape()), make(whole.h.shape(), {0})};
      for (std::int64_t begin = 0; const std::int64_t end : {1, 1, 71, 72, 79, 170}) {
        scan.steps(begin, end).into({pieces.y.slice(1, begin, end), pieces.h}, pieces.h, contract);
        begin = end;
      }
      EXPECT_TRUE(holds(pieces.y, values_of(whole.y), 2e-5F));
      EXPECT_TRUE(holds(pieces.h, values_of(whole.h), 2e-5F));
      if (!contract.batch_invariant) continue;
      EXPECT_TRUE(same_bits(pieces.y, whole.y));
      EXPECT_TRUE(same_bits(pieces.h, whole.h));
    }
  }
}

TEST_P(StateSpace, AConvolutionInPiecesGivesTheSameBitsInEitherLayout) {
  const Tensor x = random_floats(device(), {2, 5, 160}, 1);
  const Tensor w = random_floats(device(), {5, 4}, 2);
  const Tensor bias = random_floats(device(), {5}, 3);
  const Tensor whole = causal_conv1d(x, w, bias, {}, {.silu = true});
  for (const Tensor& z : {x, copy(x.transpose(1, 2)).transpose(1, 2)}) {
    for (std::int64_t begin = 3; const std::int64_t end : {4, 6, 160}) {
      const Tensor piece = causal_conv1d(z.slice(2, begin, end), w, bias,
                                         z.slice(2, begin - 3, begin), {.silu = true});
      EXPECT_TRUE(same_bits(piece, whole.slice(2, begin, end))) << begin;
      begin = end;
    }
  }
}

TEST_P(StateSpace, AReplayedStepAdvancesTheStateInPlace) {
  for (const Scan& step : constant_scans(1, 1, 0, DType::f32)) {
    const ScanResult out = step();
    const Plan plan = capture(device(), [&] { step.into(out, out.h); });
    for (int replay = 0; replay < 4; ++replay) plan.run();
    EXPECT_TRUE(holds(out.y, {5}, 1e-5F));
    EXPECT_TRUE(holds(out.h, {5}, 1e-5F));
  }
}

TEST_P(StateSpace, TheStateIsWiderThanAHalf) {
  // A bf16 count would stop at 256.
  for (const Scan& scan : constant_scans(1, 320, 0, DType::bf16)) {
    const auto [y, h] = scan();
    EXPECT_TRUE(holds(y.slice(1, 319, 320), {320}));
    EXPECT_TRUE(holds(h, {320}));
  }
  const Tensor large = make({1, 1, 8}, {60000}, DType::f16);
  EXPECT_TRUE(
      holds(causal_conv1d(large, make({1, 3}, {2, -2, 1}, DType::f16), {}, large.slice(2, 0, 2)),
            {60000}));
}

TEST_P(StateSpace, AnInfinityReachesNoEarlierStep) {
  for (const Scan& scan : random_scans(1, 70)) {
    const Tensor clean = scan().y;
    const Tensor poisoned = scan.x.slice(1, 21, 22);
    copy_into(poisoned, make(poisoned.shape(), {kInfinity}));
    const Tensor y = scan().y;
    EXPECT_TRUE(holds(y.slice(1, 0, 21), values_of(clean.slice(1, 0, 21))));
    for (const float value : values_of(y.slice(1, 21, 70))) ASSERT_FALSE(std::isfinite(value));
  }
}

TEST_P(StateSpace, NoStepsLeaveTheStateAsItBegan) {
  for (const Scan& scan : random_scans(2, 0)) {
    const ScanResult out{scan.x, unwritten(device(), scan().h.shape())};
    scan.into(out, {});
    EXPECT_TRUE(holds(out.h, {0}));
    EXPECT_TRUE(holds(scan(make(out.h.shape(), {1, 2})).h, {1, 2}));
  }
}

TEST_P(StateSpace, NoStatesSumToZeroAndOneTapNeedsNoHistory) {
  const Tensor x = make({1, 2, 4}, {3});
  const Tensor none = make({1, 2, 0}, {0});
  EXPECT_TRUE(holds(selective_scan(x, x, make({4, 0}, {0}), none, none).y, {0}));
  EXPECT_TRUE(holds(causal_conv1d(x, make({2, 1}, {2}), {}, none), {6}));
}

TEST_P(StateSpace, ABatchMayExceedAGridsSecondAxis) {
  if (device().info().software) GTEST_SKIP() << "it is slow in software";
  for (const Scan& scan : constant_scans(65537, 2, 0, DType::f16))
    EXPECT_TRUE(holds(scan().h, {2}));
  EXPECT_TRUE(holds(causal_conv1d(make({65537, 1, 2}, {1}), make({1, 2}, {1})), {1, 2}));
}

TEST_P(StateSpace, StepsMayLiePast32Bits) {
  constexpr std::int64_t kApart = std::int64_t{1} << 26;
  constexpr std::int64_t kSteps = 65;
  Tensor buffer;
  if (device().info().memory_bytes < 3 * kSteps * kApart) GTEST_SKIP() << "it takes 8 GiB";
  try {
    buffer = Tensor::empty(device(), DType::f16, {(kSteps - 1) * kApart + 8});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    GTEST_SKIP() << error.what();
  }
  const Tensor x = buffer.as_strided({1, kSteps, 4}, {0, kApart, 1});
  const Tensor y = x.as_strided(x.shape(), x.strides(), 4);
  copy_into(x, make(x.shape(), {1}, DType::f16));
  for (Scan scan : constant_scans(1, kSteps, 0, DType::f16)) {
    const ScanResult compact = scan();
    scan.x = x.reshape(scan.x.shape());
    const ScanResult far{y.reshape(scan.x.shape()), copy(compact.h)};
    copy_into(y, unwritten(device(), y.shape(), DType::f16));
    scan.into(far, {});
    EXPECT_TRUE(same_bits(far.y, compact.y));
    // Over x, no copy stands between the kernel and the far rows.
    scan.into({scan.x, far.h}, {});
    EXPECT_TRUE(same_bits(scan.x, compact.y));
    copy_into(x, make(x.shape(), {1}, DType::f16));
  }
  const Tensor sums = causal_conv1d(x.transpose(1, 2), make({4, 2}, {1}, DType::f16));
  EXPECT_TRUE(holds(sums.slice(2, 1, kSteps), {2}));
}

TEST(StateSpaceErrors, NameTheCause) {
  const auto ones = [](const Dims& shape, DType dtype = DType::f32) {
    return floats(cpu(), shape, {1}, dtype);
  };
  const Tensor x = ones({1, 4, 4});
  EXPECT_REFUSED("x must have the shape [B, C, L]", causal_conv1d(ones({4, 4}), ones({4, 2})));
  EXPECT_REFUSED("w must have the shape [4, 2]", causal_conv1d(x, ones({3, 2})));
  EXPECT_REFUSED("at least one tap", causal_conv1d(x, ones({4, 0})));
  EXPECT_REFUSED("history must have the shape [1, 4, 1]", causal_conv1d(x, ones({4, 2}), {}, x));
  EXPECT_REFUSED("bias must have one of the dtypes f32",
                 causal_conv1d(x, ones({4, 2}), ones({4}, DType::f16)));

  const Tensor a = ones({4, 4});
  EXPECT_REFUSED("a must have the shape [D, N]", selective_scan(x, x, ones({4}), x, x));
  EXPECT_REFUSED("c must have the shape [1, 4, 4]", selective_scan(x, x, a, x, ones({1, 4, 3})));
  EXPECT_REFUSED("h0 must have one of the dtypes",
                 selective_scan(x, x, a, x, x, ones(x.shape(), DType::f64)));
  const Tensor b = copy(x);
  EXPECT_REFUSED("y may be written over", selective_scan_into({b, copy(x)}, x, x, a, b, x));
  EXPECT_REFUSED("h may be written over", selective_scan_into({copy(x), b}, x, x, a, b, x));

  const auto ssd = [&](std::int64_t groups, const Dims& dt, const SsdScanOptions& options) {
    const Tensor shared = ones({1, 2, groups, 5});
    return ssd_scan(ones({1, 2, 4, 3}), ones(dt), ones({4}), shared, shared, {}, options);
  };
  EXPECT_REFUSED("chunk_size is required", ssd(2, {1, 2, 4}, {}));
  EXPECT_REFUSED("chunk_size must be positive", ssd(2, {1, 2, 4}, {0}));
  EXPECT_REFUSED("the 3 groups of b must divide the 4 heads", ssd(3, {1, 2, 4}, kChunks));
  EXPECT_REFUSED("the 0 groups", ssd(0, {1, 2, 4}, kChunks));
  EXPECT_REFUSED("dt must have the shape [1, 2, 4]", ssd(2, {1, 2, 4, 3}, kChunks));
}

}  // namespace
}  // namespace stoker::test
