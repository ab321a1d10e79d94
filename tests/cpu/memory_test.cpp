#include "backends/cpu/device/memory.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <map>
#include <random>

namespace stoker::cpu {
namespace {

constexpr std::size_t kMiB = 1 << 20;

TEST(Memory, BlocksAreAlignedAndApartAndMostGoBackToTheSystem) {
  const std::size_t before = pooled_bytes();
  std::mt19937 random(1);
  std::map<std::byte*, std::size_t> live;
  const auto release_one = [&] {
    const auto block = std::next(live.begin(), static_cast<std::ptrdiff_t>(random() % live.size()));
    release(block->first, block->second);
    live.erase(block);
  };
  for (int step = 0; step < 2000; ++step) {
    const std::size_t bytes = 1 + random() % (std::size_t{1} << random() % 27);
    auto* address = static_cast<std::byte*>(allocate(bytes));
    ASSERT_NE(address, nullptr);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % 64, 0U);
    const auto [block, is_new] = live.emplace(address, bytes);
    ASSERT_TRUE(is_new);
    if (const auto next = std::next(block); next != live.end()) {
      ASSERT_LE(address + bytes, next->first);
    }
    if (block != live.begin()) {
      ASSERT_LE(std::prev(block)->first + std::prev(block)->second, address);
    }
    if (live.size() > 100) release_one();
  }
  while (!live.empty()) release_one();
  EXPECT_LE(pooled_bytes(), before + 64 * kMiB);
}

TEST(Memory, IsReused) {
  void* first = allocate(5 * kMiB);
  release(first, 5 * kMiB);
  const std::size_t held = pooled_bytes();
  void* second = allocate(5 * kMiB);
  EXPECT_EQ(second, first);
  EXPECT_EQ(pooled_bytes(), held);
  release(second, 5 * kMiB);
}

TEST(Memory, AHugeBlockIsKeptOnceItHasBeenAskedForAgain) {
  constexpr std::size_t kBytes = 200 * kMiB;
  release(allocate(kBytes), kBytes);
  EXPECT_LT(pooled_bytes(), kBytes);
  release(allocate(kBytes), kBytes);
  EXPECT_GE(pooled_bytes(), kBytes);
}

TEST(Memory, RunningOutGivesNull) {
  EXPECT_EQ(allocate(std::size_t{1} << 60), nullptr);
  EXPECT_EQ(allocate(std::numeric_limits<std::size_t>::max()), nullptr);
}

}  // namespace
}  // namespace stoker::cpu
