#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <string_view>
#include <vector>

#include "stoker/experimental/kernel.hpp"

namespace stoker {

/// A recorded launch, owning all that its call points to.
struct Step {
  Step(const experimental::Kernel& row, const experimental::Call& original, Tensor scratch);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() = default;

  /// The inputs, the outputs and the workspace.
  std::vector<Tensor> tensors;
  std::vector<const Tensor*> inputs;
  experimental::AnyOptions options;
  const experimental::Kernel* kernel;
  experimental::Call call;
};

/// While one exists, its thread's calls are recorded and not launched.
class Recording {
 public:
  explicit Recording(Device device);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Null outside a capture.
  static Recording* current();
  /// Refuses `action` during a capture, where it would not be replayed.
  static void forbid(std::string_view action);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] std::size_t number() const { return number_; }

  /// Leaves a new storage without memory until the capture ends.
  void defer(const std::shared_ptr<detail::Storage>& storage);

  std::deque<Step> steps;
  std::vector<std::shared_ptr<detail::Storage>> deferred;

 private:
  Device device_;
  std::size_t number_;
  std::size_t next_address_;
};

/// Refuses a tensor that is undefined, or that is the result of a capture that has not ended.
void expect_memory(const Tensor& tensor, const Recording* recording = nullptr);

}  // namespace stoker
