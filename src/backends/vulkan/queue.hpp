#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/vulkan/commands.hpp"

namespace stoker::vulkan {

/// A plan's submissions.
using Replay = std::vector<std::unique_ptr<Commands>>;

/// A device's one queue. Work runs in the order in which it was given, from any thread. It is
/// submitted in batches, but at once if the device is idle and there is enough to be worth it.
class Queue {
 public:
  explicit Queue(const Recorder& recorder);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  void run(std::span<const Dispatch> dispatches);
  [[nodiscard]] std::shared_ptr<const Replay> record(std::span<const Dispatch> dispatches) const;
  void run(const std::shared_ptr<const Replay>& replay);

  /// Runs them and waits. Gives their seconds by the device's clock, which it must have.
  double time(std::span<const Dispatch> dispatches);

  void upload(Place target, std::span<const std::byte> bytes);
  void download(std::span<std::byte> bytes, Place source);
  /// Drops `buffers` once the work given so far has finished.
  void retire(std::vector<SharedBuffer> buffers);
  void finish();

 private:
  struct Submission {
    std::uint64_t number = 0;
    std::unique_ptr<Commands> batch;
    std::shared_ptr<const Replay> replay;
    std::vector<SharedBuffer> retired;
  };

  // These need the lock.
  Commands& batch();
  void add(std::span<const Dispatch> dispatches);
  void flush();
  /// The open batch, if there is one, and then any `part` of a `replay`. If that fails, the batch
  /// stays for another try: the calls that gave its work have returned.
  void submit(const std::shared_ptr<const Replay>& replay, const Commands* part);
  void collect();

  [[nodiscard]] std::uint64_t completed() const;
  void await(std::uint64_t number) const;

  Recorder recorder_;
  VkQueue handle_ = VK_NULL_HANDLE;
  VkSemaphore timeline_ = VK_NULL_HANDLE;

  std::mutex mutex_;
  std::unique_ptr<Commands> open_;  ///< Recorded and not yet submitted, if there is any such work.
  std::deque<Submission> running_;
  std::vector<std::unique_ptr<Commands>> spare_;
  std::uint64_t submitted_ = 0;
  VkQueryPool timestamps_ = VK_NULL_HANDLE;  ///< Made on first use.
  bool lost_ = false;
};

}  // namespace stoker::vulkan
