#include "backends/cpu/device/host.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <limits>
#include <thread>

#include "core/layout.hpp"

namespace stoker::cpu {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kUnlimited = std::numeric_limits<int>::max();

/// Version 2 writes "max" for no quota, and version 1 writes -1.
std::int64_t quota_of(const fs::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : kUnlimited;
}

/// A container sees its own group at the mount point, whatever path the process is listed under.
std::int64_t tightest_quota(fs::path mount, const fs::path& group) {
  std::int64_t cpus = quota_of(mount);
  for (const fs::path& level : group.relative_path()) {
    cpus = std::min(cpus, quota_of(mount /= level));
  }
  return cpus;
}

int affinity_cpus() {
#ifdef __linux__
  std::array<cpu_set_t, 8> mask{};  // The kernel supports at most 8,192 CPUs.
  if (sched_getaffinity(0, sizeof(mask), mask.data()) == 0) {
    return CPU_COUNT_S(sizeof(mask), mask.data());
  }
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

bool is_intel() {
#ifdef __x86_64__
  __builtin_cpu_init();
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

}  // namespace

const std::int64_t kStreamBytesAhead = is_intel() ? 1536 : 448;

std::optional<int> cgroup_cpus(const fs::path& root) {
  std::int64_t cpus = kUnlimited;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "id:controllers:path". Version 2 lists no controllers.
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty() || ("," + controllers + ",").find(",cpu,") != std::string::npos) {
      cpus = std::min(cpus, tightest_quota(root / "sys/fs/cgroup" / controllers, group));
    }
  }
  return cpus < kUnlimited ? std::optional(static_cast<int>(cpus)) : std::nullopt;
}

int available_threads() {
  const int cpus = std::max(affinity_cpus(), 1);
  return std::min(cpus, cgroup_cpus().value_or(cpus));
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::size_t physical_memory() {
  return static_cast<std::size_t>(std::max(sysconf(_SC_PHYS_PAGES), 0L) * sysconf(_SC_PAGESIZE));
}

}  // namespace stoker::cpu
