#include <new>

#include "memory/heap.hpp"
#include "models/random_llama.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/model.hpp"
#include "stoker/tape.hpp"
#include "support/devices.hpp"
#include "support/full.hpp"

namespace stoker::test {
namespace {

using Floats = std::vector<float>;
using Work = std::function<Floats(const Device&)>;

Tensor ramp(const Device& device, const Dims& shape) {
  Floats values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 7) / 8;
  return Tensor::from_host(device, shape, values);
}

/// It takes workspaces, dense copies, fusion and a packed weight.
Tensor layer(const Tensor& x, const PackedWeight& weight) {
  const Tensor y = silu(add(matmul(rms_norm(x.transpose(0, 1)), weight), x));
  const Tensor heads = y.reshape({1, 2, 16, 32});
  return sum(softmax(attention(heads, heads, heads)), {{2}});
}

Floats eager_calls(const Device& device) {
  return layer(ramp(device, {32, 32}), pack(ramp(device, {32, 32}))).to_vector<float>();
}

Floats planned_calls(const Device& device) {
  const Tensor x = ramp(device, {32, 32});
  const PackedWeight weight = pack(x);
  Tensor y;
  const Plan plan = capture(device, [&] { y = layer(x, weight); });
  plan.run();
  return y.to_vector<float>();
}

Floats taped_calls(const Device& device) {
  const Tensor x = ramp(device, {8, 8});
  Tape tape;
  tape.watch(x);
  const Tensor y = softmax(matmul(rms_norm(x), tanh(x)));
  tape.backward(mul(y, y).slice(0, 2, 6), x.slice(0, 0, 4));
  return tape.gradient(x).to_vector<float>();
}

Device metered(const Device& device, Meter& meter) {
  const auto allocate = [&meter, device](std::size_t bytes) {
    void* block = meter.grants() ? device.implementation().allocate(bytes) : nullptr;
    if (block != nullptr) ++meter.blocks_held;
    return block;
  };
  const auto release = [&meter, device](void* block, std::size_t bytes) {
    --meter.blocks_held;
    device.implementation().release(block, bytes);
  };
  return Device::open(device.info().name, {.allocator = {allocate, release}});
}

struct Outcome {
  bool sound = true;    ///< The result was right, or the error named the lack of memory.
  bool failed = false;  ///< The work came as far as the allocation that fails.
  std::int64_t leaked = 0;
};

Outcome attempt(Meter& meter, std::int64_t grants, const std::function<bool()>& is_right) {
  Outcome outcome;
  const std::int64_t held = meter.blocks_held;
  meter.grants_before_failure = grants;
  try {
    outcome.sound = is_right();
  } catch (const Error& error) {
    outcome.sound = error.code() == ErrorCode::out_of_memory;
  } catch (const std::bad_alloc&) {
    outcome.sound = &meter == &heap();
  }
  outcome.failed = meter.grants_before_failure.exchange(-1) < 0;
  outcome.leaked = meter.blocks_held - held;
  return outcome;
}

/// Runs `work` with its first allocation failing, then its second, and so on.
void fail_each_allocation(Meter& meter, const Device& device, const Work& work) {
  const Floats expected = work(device);
  const std::function<bool()> is_right = [&] { return work(device) == expected; };
  std::int64_t turn = 0;
  for (Outcome outcome{.failed = true}; outcome.failed; ++turn) {
    outcome = attempt(meter, turn, is_right);
    ASSERT_TRUE(outcome.sound) << "at allocation " << turn;
    // A leak comes again, unlike what a thread or a static keeps from its first use.
    if (outcome.leaked > 0) outcome = attempt(meter, turn, is_right);
    ASSERT_LE(outcome.leaked, 0) << "at allocation " << turn;
  }
  EXPECT_GT(turn, 3);
  EXPECT_EQ(work(device), expected);
}

std::int64_t resident_bytes() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return 0;  // Sanitizers hold back what is freed.
#else
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
#endif
}

std::int64_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

/// A leak shows in every stretch of rounds, where a pool or a driver's cache grows only in some.
void expect_flat_memory(int rounds, const std::function<void()>& round) {
  constexpr int kStretches = 5;
  using Usage = std::array<std::int64_t, 4>;
  const auto usage = [] {
    return Usage{heap().blocks_held, resident_bytes() >> 16, entries_in("/proc/self/fd"),
                 entries_in("/proc/self/task")};
  };
  Usage stretches_that_grew{};
  for (int stretch = 0; stretch < kStretches; ++stretch) {
    const Usage before = usage();
    for (int i = 0; i < rounds / kStretches; ++i) round();
    const Usage after = usage();
    for (std::size_t i = 0; i < after.size(); ++i)
      stretches_that_grew[i] += after[i] > before[i] ? 1 : 0;
  }
  EXPECT_THAT(stretches_that_grew, testing::Each(testing::Lt(kStretches - 1)))
      << "in heap blocks, resident memory, open files and threads";
}

using Calls = OnEachDevice;
STOKER_ON_EACH_DEVICE(Calls);

TEST_P(Calls, SurviveEachFailureOfTheDevicesAllocator) {
  if (device().info().software && !tests_are_full()) {
    GTEST_SKIP() << "its shaders take long to compile in software";
  }
  Meter meter;
  for (const auto work : {eager_calls, planned_calls, taped_calls}) {
    fail_each_allocation(meter, metered(device(), meter), work);
  }
}

// A GPU's driver shares the heap, and need not survive its failure.
TEST(CallsOnTheCpu, SurviveEachFailureOfTheHeap) {
  for (const auto work : {eager_calls, planned_calls, taped_calls}) {
    fail_each_allocation(heap(), Device::open("cpu"), work);
  }
}

TEST_P(Calls, ThatAreReplayedLeaveMemoryFlat) {
  const Tensor x = ramp(device(), {8, 8});
  const Plan plan = capture(device(), [&] { softmax_into(x, neg(x)); });
  expect_flat_memory(10'000, [&] {
    plan.run();
    device().synchronize();
  });
}

class Models : public RandomLlama {
 protected:
  Models() : RandomLlama({.width = 32, .layers = 1, .heads = 2, .kv_heads = 1, .deviation = 0.5F}) {
    write("tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel"},
        "model": {"merges": ["a b"], "vocab": {"a": 0, "b": 1, "ab": 2}}})");
  }

  const Work load_and_generate = [this](const Device& device) {
    Model model(folder(), {.device = device, .dtype = "q8_0", .context = 8});
    const Generation generation = model.generate("aba", {.max_tokens = 2});
    return model.logits(generation.tokens).to_vector<float>();
  };
};

TEST_F(Models, SurviveEachFailureOfTheDevicesAllocator) {
  Meter meter;
  fail_each_allocation(meter, metered(Device::open("cpu"), meter), load_and_generate);
}

TEST_F(Models, SurviveEachFailureOfTheHeap) {
  fail_each_allocation(heap(), Device::open("cpu"), load_and_generate);
}

TEST_F(Models, ThatAreLoadedAgainLeaveMemoryFlat) {
  expect_flat_memory(100, [&] { load_and_generate(Device::open("cpu")); });
}

}  // namespace
}  // namespace stoker::test
