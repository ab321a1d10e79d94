#include "backends/cpu/device/team.hpp"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <latch>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

#include "stoker/stoker.hpp"

namespace stoker::cpu {
namespace {

constexpr int kThreads = 4;

/// Runs a loop, and checks that each index comes once and that no worker is in two places.
void check_a_loop() {
  std::vector<int> visits(1003);
  std::array<std::atomic<bool>, kThreads> busy{};
  parallel_for(kThreads, std::ssize(visits), 7,
               [&](std::int64_t begin, std::int64_t end, int worker) {
                 EXPECT_FALSE(busy.at(worker).exchange(true));
                 for (std::int64_t i = begin; i < end; ++i) ++visits[i];
                 busy.at(worker) = false;
               });
  EXPECT_THAT(visits, testing::Each(1));
}

/// Returns only once all the threads have been in `body` together.
template <class Body>
void on_every_thread(const Body& body) {
  std::latch arrived(kThreads);
  parallel_for(kThreads, kThreads, 1,
               [&](std::int64_t /*begin*/, std::int64_t /*end*/, int worker) {
                 arrived.arrive_and_wait();
                 body(worker);
               });
}

TEST(Team, CoversEachIndexOnce) {
  for (int i = 0; i < 200; ++i) check_a_loop();
}

TEST(Team, WakesFromSleep) {
  std::atomic<int> calls = 0;
  on_every_thread([&](int /*worker*/) { ++calls; });
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  on_every_thread([&](int /*worker*/) { ++calls; });
  EXPECT_EQ(calls, 2 * kThreads);
}

TEST(Team, CarriesAWorkersExceptionToTheCaller) {
  const auto fail_on_last = [](int worker) {
    if (worker == kThreads - 1) throw std::length_error("from a worker");
  };
  EXPECT_THROW(on_every_thread(fail_on_last), std::length_error);
  check_a_loop();
}

TEST(Team, TakesNestedLoops) {
  const TeamLease lease;
  on_every_thread([](int /*worker*/) { check_a_loop(); });
}

TEST(Team, TakesConcurrentCallers) {
  std::array<std::jthread, 3> callers;
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int i = 0; i < 100; ++i) check_a_loop();
    });
  }
}

TEST(Team, WorksAfterFork) {
  std::vector<float> values(1 << 20);
  std::iota(values.begin(), values.end(), 0.0F);
  const Tensor x = Tensor::from_host(Device::open("cpu", {.threads = kThreads}), {1 << 20}, values);
  const auto as_integers = [&] { return cast(x, {.to = DType::i32}).to_vector<std::int32_t>(); };
  const std::vector<std::int32_t> expected = as_integers();

  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);
    on_every_thread([](int /*worker*/) {});
    _exit(as_integers() == expected ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(as_integers(), expected);
}

}  // namespace
}  // namespace stoker::cpu
