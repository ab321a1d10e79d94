// The cost of a call: an add of 16 floats, whose arithmetic takes next to no time.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "stoker/stoker.hpp"

namespace {

using stoker::Tensor;

constexpr int kElements = 16;
constexpr int kRounds = 201;
constexpr int kCallsPerRound = 5000;

template <class Call>
double median_nanoseconds(const Call& call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> rounds(kRounds);
  for (double& round : rounds) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < kCallsPerRound; ++i) call();
    round = std::chrono::duration<double, std::nano>(Clock::now() - start).count() / kCallsPerRound;
  }
  std::ranges::nth_element(rounds, rounds.begin() + kRounds / 2);
  return rounds[kRounds / 2];
}

/// Prints a line of times, and returns whether the sums were right.
bool report(const char* label) {
  std::vector<float> left(kElements);
  std::iota(left.begin(), left.end(), 0.0F);
  const std::vector<float> right(kElements, 0.5F);
  std::vector<float> expected(kElements);
  std::ranges::transform(left, right, expected.begin(), std::plus{});

  const auto cpu = stoker::Device::open("cpu");
  const Tensor a = Tensor::from_host(cpu, {kElements}, left);
  const Tensor b = Tensor::from_host(cpu, {kElements}, right);
  const Tensor given = Tensor::from_host(cpu, {kElements}, std::vector<float>(kElements));
  Tensor allocated;
  const double add = median_nanoseconds([&] { allocated = stoker::add(a, b); });
  const double add_into = median_nanoseconds([&] { stoker::add_into(given, a, b); });
  fmt::print("{:<16} add {:6.1f} ns   add_into {:6.1f} ns\n", label, add, add_into);
  return allocated.to_vector<float>() == expected && given.to_vector<float>() == expected;
}

}  // namespace

int main() {
  const bool right_alone = report("one thread");
  // Once a process has had a second thread, reference counts and malloc use atomic instructions.
  std::thread([] {}).join();
  if (report("other threads") && right_alone) return 0;
  fmt::print(stderr, "the sum is wrong\n");
  return 1;
}
