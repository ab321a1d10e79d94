#include <future>
#include <latch>
#include <stdexcept>
#include <utility>

#include "kernels/support.hpp"
#include "stoker/experimental/interlude.hpp"

namespace stoker::test {
namespace {

using Capture = OnEachDevice;
STOKER_ON_EACH_DEVICE(Capture);

TEST_P(Capture, RunsNothingUntilItIsReplayed) {
  const Tensor x = floats(device(), {4}, {1});
  const Plan doubling = capture(device(), [&] { add_into(x, x, x); });
  EXPECT_EQ(doubling.launches(), 1U);
  EXPECT_TRUE(holds(x, {1}));
  for (int i = 0; i < 3; ++i) doubling.run();
  EXPECT_TRUE(holds(x, {8}));
}

TEST_P(Capture, RunsAnInterludeBetweenTheCallsAroundIt) {
  const Tensor x = floats(device(), {1}, {1});
  std::vector<float> seen;
  const auto look = [&] { seen.push_back(x.to_vector<float>()[0]); };
  const Plan plan = capture(device(), [&] {
    experimental::interlude(look);
    add_into(x, x, add(x, x));
    experimental::interlude(look);
    add_into(x, x, x);
  });
  EXPECT_EQ(plan.launches(), 2U);
  plan.run();
  plan.run();
  experimental::interlude(look);
  EXPECT_EQ(seen, (std::vector<float>{1, 3, 6, 18, 36}));
}

TEST_P(Capture, HoldsMoreTemporariesThanOneAllocationMay) {
  constexpr std::int64_t kElements = 200'000'000;
  const Tensor ends = floats(device(), {3}, {0});
  const Plan plan = capture(device(), [&] {
    std::vector<Tensor> parts;
    for (const int value : {1, 2, 3}) {
      const Tensor large = Tensor::empty(device(), DType::f32, {kElements});
      fill(parts.emplace_back(large.slice(0, kElements - 1, kElements)), {value});
    }
    concat_into(ends, parts, {0});
  });
  plan.run();
  EXPECT_EQ(plan.temporary_bytes(), 3 * kElements * sizeof(float));
  EXPECT_EQ(ends.to_vector<float>(), (std::vector<float>{1, 2, 3}));
}

TEST_P(Capture, GivesTheBitsOfTheSameCallsMadeAtOnce) {
  const Tensor x = random_floats(device(), {5, 64}, 1);
  const Tensor w = random_floats(device(), {64, 64}, 2);
  const auto layers = [&] {
    Tensor h = x;
    for (int layer = 0; layer < 3; ++layer) {
      const auto [y, sum] = add_rms_norm(h, x);
      const Tensor both = Tensor::empty(device(), DType::f32, {2, 5, 64});
      matmul_into(both.slice(0, 0, 1).reshape({5, 64}), y, w);
      softmax_into(both.slice(0, 1, 2).reshape({5, 64}), sum, {.dim = 0});
      h = swiglu(both.slice(0, 0, 1), both.slice(0, 1, 2)).reshape({5, 64});
    }
    return h;
  };
  Tensor result;
  const Plan plan = capture(device(), [&] { result = layers(); });
  plan.run();
  plan.run();
  EXPECT_TRUE(same_bits(result, layers()));
}

TEST_P(Capture, TemporariesShareMemoryAndKeptResultsDoNot) {
  constexpr std::size_t kBytes = 4096;
  const Tensor x = floats(device(), {kBytes / 4}, {1});
  Tensor kept_view;
  Tensor last;
  const Plan plan = capture(device(), [&] {
    last = x;
    for (int i = 1; i <= 20; ++i) {
      last = add(last, x);
      if (i == 5) kept_view = last.slice(0, 0, 3);
    }
  });
  plan.run();
  EXPECT_LE(plan.temporary_bytes(), 2 * kBytes);
  EXPECT_TRUE(holds(kept_view, {6}));
  EXPECT_TRUE(holds(last, {21}));
}

TEST_P(Capture, KeepsItsTensorsAliveAndReplaysWithoutAllocating) {
  Ledger ledger;
  Tensor result;
  Plan plan;
  {
    const Device counted = ledger.open(device());
    const Tensor x = floats(counted, {8, 8}, {1});
    plan = capture(counted, [&] { result = neg(matmul(softmax(x), x.transpose(0, 1))); });
  }
  const int allocations = ledger.allocations;
  plan.run();
  EXPECT_EQ(ledger.allocations, allocations);
  plan = {};
  EXPECT_EQ(ledger.bytes_held, 8 * 8 * sizeof(float));
  EXPECT_TRUE(holds(result, {-1}, 1e-6F));
}

TEST_P(Capture, FreezesScalarsAndFollowsTensors) {
  const Tensor q = floats(device(), {1, 1, 1, 8}, {0});
  const Tensor cache = copy(counting(device(), {4, 1}).broadcast_to({1, 1, 4, 8}));
  const Tensor length = indices(device(), {2});
  AttentionOptions by_number{.kv_len = 2};
  Tensor frozen;
  Tensor followed;
  const Plan plan = capture(device(), [&] {
    frozen = attention(q, cache, cache, by_number);
    followed = attention(q, cache, cache, {.kv_len = length});
  });
  by_number.kv_len = 4;
  copy_into(length, indices(device(), {4}));
  plan.run();
  EXPECT_TRUE(holds(frozen, {0.5}, 1e-6F));
  EXPECT_TRUE(holds(followed, {1.5}, 1e-6F));
}

TEST_P(Capture, RecordsTheCopiesThatACallNeeds) {
  const Device other_handle = Device::open(GetParam());
  const Tensor x = floats(device(), {2, 2}, {1, 1, 0, 1});
  Tensor y;
  const Plan plan = capture(device(), [&] {
    y = Tensor::empty(other_handle, DType::f32, {2, 2});
    copy_into(y, x);
    matmul_into(y, y, y);
  });
  plan.run();
  EXPECT_TRUE(holds(y, {1, 2, 0, 1}));
}

TEST_P(Capture, OfNothingReplaysNothing) {
  const Tensor none = counting(device(), {0, 3});
  const Plan plan = capture(device(), [&] { neg(none); });
  plan.run();
  EXPECT_EQ(plan.launches(), 0U);
}

TEST_P(Capture, RefusesWhatItCouldNotReplay) {
  const Tensor x = counting(device(), {2, 2});
  const Plan plan = capture(device(), [] {});
  const auto recording = [&](const std::function<void()>& calls) {
    return capture(device(), calls);
  };
  EXPECT_REFUSED("a copy to or from the host cannot be part", recording([&] { values_of(x); }));
  EXPECT_REFUSED("packing cannot be part", recording([&] { pack(x); }));
  EXPECT_REFUSED("running a plan cannot be part", recording([&] { plan.run(); }));
  EXPECT_REFUSED("another capture cannot be part", recording([&] { recording([] {}); }));
  EXPECT_REFUSED("needs a function", recording({}));
  EXPECT_REFUSED("never captured", Plan().run());
  EXPECT_TRUE(holds(neg(x), {0, -1, -2, -3}));
}

TEST_P(Capture, ThatFailsLeavesResultsThatAreRefused) {
  const Tensor x = counting(device(), {4});
  Tensor orphan;
  const auto abandoned = [&] {
    orphan = neg(x);
    throw std::logic_error("the caller's own");
  };
  EXPECT_THROW((void)capture(device(), abandoned), std::logic_error);
  const char* words = "the result of a capture that failed";
  EXPECT_REFUSED(words, values_of(orphan));
  EXPECT_REFUSED(words, neg(orphan.slice(0, 1, 2)));
  EXPECT_REFUSED(words, neg_into(orphan, x));
  EXPECT_REFUSED(words, orphan.to(Device::open("cpu")));
  EXPECT_REFUSED(words, capture(device(), [&] { neg(orphan); }));
}

TEST_P(Capture, ThatNeedsTooMuchMemoryHoldsNone) {
  Ledger ledger{.limit = 6000};
  const Device limited = ledger.open(device());
  const Tensor x = counting(limited, {1000});
  EXPECT_FAILS(out_of_memory, "out of memory", capture(limited, [&] { neg(neg(x)); }));
  EXPECT_EQ(ledger.bytes_held, 4000U);
}

TEST(CaptureOnTheHost, RefusesTemporariesWhoseTotalWouldOverflow) {
  const Tensor vast = floats(cpu(), {}, {1}, DType::f64).broadcast_to({std::int64_t{1} << 56});
  const auto hold_many = [&] {
    std::vector<Tensor> held(32);
    for (Tensor& each : held) each = neg(vast);
    for (const Tensor& each : held) neg_into(each, each);
  };
  EXPECT_FAILS(out_of_memory, "the capture asks for over", capture(cpu(), hold_many));
}

TEST_P(Capture, LeavesOtherThreadsAlone) {
  const Tensor x = floats(device(), {4}, {1});
  const Plan plan = capture(device(), [&] {
    const Tensor pending = neg(x);
    std::async(std::launch::async, [&] {
      EXPECT_TRUE(holds(add(x, x), {2}));
      EXPECT_REFUSED("has not ended", neg(pending));
    }).get();
  });
  EXPECT_EQ(plan.launches(), 1U);
}

using Threads = OnEachDevice;
STOKER_ON_EACH_DEVICE(Threads);

TEST_P(Threads, MeetAtTheFirstUseOfAKernel) {
  const Tensor x = floats(device(), {64}, {2});
  const Formula shared = Formula::parse("mul(x0, add(x0, 1234))");
  std::vector<std::future<void>> workers(4);
  std::latch start(std::ssize(workers));
  for (int own = 0; auto& worker : workers) {
    worker = std::async(std::launch::async, [&, term = static_cast<float>(++own % 2)] {
      start.arrive_and_wait();
      EXPECT_TRUE(holds(shared(x), {2472}));
      EXPECT_TRUE(holds(fuse([=](const auto& a) { return a * a + term; })(x), {4 + term}));
    });
  }
  for (std::future<void>& worker : workers) worker.get();
}

TEST_P(Threads, CallCaptureAndRegisterAtOnce) {
  const Tensor x = random_floats(device(), {48, 256}, 1);
  const PackedWeight w = pack(random_floats(device(), {256, 256}, 2));
  const auto layer = [&] { return softmax(silu(matmul(rms_norm(x), w))); };
  const Tensor expected = layer();
  const auto work = [&] {
    for (int round = 0; round < 10; ++round) {
      EXPECT_TRUE(same_bits(layer(), expected));
      Tensor replayed;
      capture(device(), [&] { replayed = layer(); }).run();
      EXPECT_TRUE(same_bits(replayed, expected));
      experimental::table().add(doubling_row(experimental::table().add(doubling()), "late"));
    }
  };
  std::vector<std::future<void>> workers(6);
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace
}  // namespace stoker::test
