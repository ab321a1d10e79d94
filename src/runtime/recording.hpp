#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <ranges>
#include <string_view>
#include <vector>

#include "core/storage.hpp"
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

using StepRun = std::ranges::subrange<std::deque<Step>::iterator>;

/// Host code that a plan runs between two of its steps.
struct Interlude {
  std::size_t steps_before;
  std::function<void()> action;
};

/// While one exists, its thread's calls are recorded and not launched.
class Recording {
 public:
  explicit Recording(const Device& device);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Null outside a capture.
  static Recording* current() {
    // In a shared library, reading a thread's own variable is a function call.
    return in_progress.load(std::memory_order_relaxed) > 0 ? active : nullptr;
  }
  /// Refuses `action` during a capture, where it would not be replayed.
  static void forbid(std::string_view action);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] std::size_t number() const { return number_; }

  /// A new storage. On the capture's device, it is without memory until the capture ends.
  std::shared_ptr<detail::Storage> defer(const Device& device, std::size_t bytes);

  /// Replaces each run of steps between interludes by what `add` appends for it.
  void rewrite(const std::function<void(std::deque<Step>&, const StepRun&)>& add);

  std::deque<Step> steps;
  std::vector<Interlude> interludes;
  std::vector<std::shared_ptr<detail::Storage>> deferred;

 private:
  static inline thread_local Recording* active = nullptr;
  static inline std::atomic<int> in_progress = 0;  ///< On all threads.

  Device device_;
  std::size_t number_;
  std::size_t made_up_bytes_ = 0;
};

/// `Tensor::empty`, built in an undefined `tensor` so that nothing is copied.
inline void allocate(Tensor& tensor, const Device& device, DType dtype, const Dims& shape,
                     Recording* recording) {
  detail::TensorAccess::define(tensor, dtype, shape, [&](std::size_t bytes) {
    return recording ? recording->defer(device, bytes) : detail::Storage::make(device, bytes);
  });
}

/// Refuses a tensor that is undefined, or that is the result of a capture that has not ended.
void expect_memory(const Tensor& tensor, const Recording* recording = nullptr);

}  // namespace stoker
