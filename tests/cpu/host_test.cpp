#include "backends/cpu/device/host.hpp"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "stoker/stoker.hpp"

namespace stoker::cpu {
namespace {

namespace fs = std::filesystem;

TEST(Threads, FollowTheAffinityMask) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(Device::open("cpu").threads(), 1);
    EXPECT_EQ(Device::open("cpu", {.threads = 3}).threads(), 3);
  }).join();
}

TEST(Threads, MustBeInRange) {
  EXPECT_THROW(Device::open("cpu", {.threads = -1}), Error);
  EXPECT_THROW(Device::open("cpu", {.threads = 1 << 20}), Error);
}

/// A folder that stands in for /proc and /sys.
class Cgroup : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& file, const std::string& text) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text;
  }
  [[nodiscard]] std::optional<int> cpus() const { return cgroup_cpus(root_); }

 private:
  fs::path root_ = fs::temp_directory_path() / ("stoker-cgroup-" + std::to_string(getpid()));
};

TEST_F(Cgroup, MayBeAbsent) { EXPECT_EQ(cpus(), std::nullopt); }

TEST_F(Cgroup, Version2) {
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/cpu.max", "200000 100000\n");
  EXPECT_EQ(cpus(), 2);
  write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(cpus(), 1);
  write("sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(cpus(), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "200000 0\n");
  EXPECT_EQ(cpus(), std::nullopt);
}

TEST_F(Cgroup, TheTightestAncestorCounts) {
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "800000 100000\n");
  EXPECT_EQ(cpus(), 3);
}

TEST_F(Cgroup, Version1InAContainer) {
  write("proc/self/cgroup", "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n0::/docker/1f\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(cpus(), 2);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpus(), std::nullopt);
}

}  // namespace
}  // namespace stoker::cpu
