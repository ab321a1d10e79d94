// This program's `operator new`, which counts its blocks and can be made to fail.
#pragma once

#include <atomic>
#include <cstdint>

namespace stoker::test {

/// Stands between an allocator and its callers, on all threads.
struct Meter {
  /// Whether the request may be served.
  bool grants() { return grants_before_failure.fetch_sub(1) != 0; }

  std::atomic<std::int64_t> grants_before_failure = -1;  ///< None fails while it is negative.
  std::atomic<std::int64_t> blocks_held = 0;
};

Meter& heap();

}  // namespace stoker::test
