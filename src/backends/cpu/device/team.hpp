// The process's one team of threads.
#pragma once

#include <algorithm>
#include <cstdint>

namespace stoker::cpu {

inline constexpr int kMaxThreads = 1024;

class Team;

/// Keeps the team for this thread's parallel loops while it lives. If another thread has the team,
/// those loops run on this thread alone.
class TeamLease {
 public:
  TeamLease();
  TeamLease(const TeamLease&) = delete;
  TeamLease& operator=(const TeamLease&) = delete;
  ~TeamLease();

 private:
  Team* taken_ = nullptr;
};

/// A parallel loop with its body's type erased.
struct Loop {
  std::int64_t count;
  std::int64_t grain;
  const void* body;
  void (*call)(const void* body, std::int64_t begin, std::int64_t end, int worker);
};

void run_on_team(const Loop& loop, int threads);

/// Calls `body(begin, end, worker)` on ranges that cover [0, count) and begin at multiples of
/// `grain`. No two calls that run at once have the same `worker`, which is below `threads`. The
/// ranges and their workers vary, so results must depend on neither. Rethrows what `body` throws.
template <class Body>
void parallel_for(int threads, std::int64_t count, std::int64_t grain, const Body& body) {
  if (threads == 1 || count <= grain) {
    if (count > 0) body(0, count, 0);
    return;
  }
  const auto call = [](const void* erased, std::int64_t begin, std::int64_t end, int worker) {
    (*static_cast<const Body*>(erased))(begin, end, worker);
  };
  run_on_team({count, grain, &body, call}, threads);
}

/// The same, calling `body(index, worker)` on each index.
template <class Body>
void parallel_for_each(int threads, std::int64_t count, std::int64_t grain, const Body& body) {
  parallel_for(threads, count, grain, [&](std::int64_t begin, std::int64_t end, int worker) {
    for (std::int64_t index = begin; index < end; ++index) body(index, worker);
  });
}

/// A grain of a few microseconds, ten times what handing it to another thread costs, for items
/// that each take a simple pass over `elements`.
constexpr std::int64_t grain_for(std::int64_t elements) {
  return std::max<std::int64_t>(16384 / std::max<std::int64_t>(elements, 1), 1);
}

}  // namespace stoker::cpu
