#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "stoker/device.hpp"

namespace stoker {

/// Recorded calls, ready to replay. A plan keeps its tensors alive and freezes scalar options;
/// what should change between runs belongs in a tensor.
class Plan {
 public:
  Plan();
  Plan(Plan&&) noexcept;
  Plan& operator=(Plan&&) noexcept;
  ~Plan();

  /// Launches the calls, allocating nothing. One thread at a time may run a plan.
  void run() const;

  [[nodiscard]] std::size_t launches() const;
  /// The memory that the results which did not outlive the capture share.
  [[nodiscard]] std::size_t temporary_bytes() const;

 private:
  friend Plan capture(const Device& device, const std::function<void()>& calls);
  struct State;
  std::unique_ptr<State> state_;
};

/// Checks and records the operator calls that `calls` makes on this thread, without running them.
/// A result, or a `Tensor::empty`, that is kept past the capture gets its memory when the capture
/// ends; the others share theirs. Until then its `data()` is not an address to use. Copies to and
/// from the host cannot be recorded, but `Tensor::from_host` makes a constant at once.
[[nodiscard]] Plan capture(const Device& device, const std::function<void()>& calls);

}  // namespace stoker
