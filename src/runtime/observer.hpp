#pragma once

#include <atomic>
#include <functional>

#include "stoker/experimental/kernel.hpp"

namespace stoker {

/// While one exists, it is shown its thread's calls and launches. It does not see those that it
/// makes itself.
class Observer {
 public:
  struct Hooks {
    /// For a call that has been checked, and has no row yet.
    std::function<void(const experimental::Call&)> see = {};
    /// In place of the device's `launch`.
    std::function<void(const experimental::Kernel&, const experimental::Call&)> launch = {};
  };

  explicit Observer(Hooks hooks);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer();

  /// Null if the thread has none.
  static Observer* current() {
    // In a shared library, reading a thread's own variable is a function call.
    return in_existence.load(std::memory_order_relaxed) > 0 ? active : nullptr;
  }

  void show(const experimental::Call& call) const;
  void hand_over(const experimental::Kernel& row, const experimental::Call& call) const;

 private:
  class Pause;

  static inline thread_local Observer* active = nullptr;
  static inline std::atomic<int> in_existence = 0;  ///< On all threads.

  Hooks hooks_;
};

}  // namespace stoker
