// What the machine, and the limits on this process, allow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace stoker::cpu {

/// The CPUs, rounded up, that the tightest quota on this process's cgroup or an ancestor pays for.
/// `root` holds proc/ and sys/.
std::optional<int> cgroup_cpus(const std::filesystem::path& root = "/");

/// As many threads as the affinity mask and the cgroup quota allow.
int available_threads();

/// How far ahead a kernel prefetches each of four streams. Beyond 512 bytes Zen reads slower, while
/// a Xeon needs more to cover its longer wait.
extern const std::int64_t kStreamBytesAhead;

std::string processor_name();
std::size_t physical_memory();

}  // namespace stoker::cpu
