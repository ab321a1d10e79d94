#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/vulkan/memory.hpp"
#include "core/layout.hpp"

namespace stoker::vulkan {

/// The addresses that a command touches.
struct Footprint {
  void clear() {
    reads.clear();
    writes.clear();
  }

  std::vector<ByteRange> reads;
  std::vector<ByteRange> writes;
};

/// A shader, ready to be recorded.
struct Dispatch {
  /// Arguments begin with the first workgroup of a slice. If they are too many to push, the next
  /// 8 bytes that are pushed are their address.
  static constexpr std::size_t kHeaderBytes = 8;

  VkPipeline pipeline = VK_NULL_HANDLE;
  std::vector<std::byte> arguments;
  std::int64_t workgroups = 0;
  Footprint footprint;
  double work = 0;  ///< As `Adapter::work_per_submission` counts it.
};

/// What recording needs of a device.
struct Recorder {
  const Adapter& adapter;
  VkDevice device;
  VkPipelineLayout layout;
  const Memory& memory;
};

/// One submission's command buffer. It is ordered after all earlier submissions, and within it a
/// barrier stands only between commands whose footprints conflict.
class Commands {
 public:
  explicit Commands(const Recorder& recorder);
  Commands(const Commands&) = delete;
  Commands& operator=(const Commands&) = delete;
  ~Commands();

  /// Forgets what it held, which the device must have finished.
  void begin(bool replayed);
  /// May be called again. If the driver failed to record a command, it throws each time.
  void end();
  [[nodiscard]] bool ended() const { return ending_.has_value(); }
  [[nodiscard]] VkCommandBuffer handle() const { return handle_; }

  /// Records workgroups from `first` on, as many as one command and this submission have room
  /// for. Returns the first one left.
  std::int64_t dispatch(const Dispatch& dispatch, std::int64_t first);
  void upload(const Place& target, std::span<const std::byte> bytes);
  void copy(const Place& target, const Place& source, std::size_t bytes);
  void keep(SharedBuffer buffer) { kept_.push_back(std::move(buffer)); }
  /// Once the device has finished these commands.
  void drop_buffers() { kept_.clear(); }

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] double work() const { return work_; }
  [[nodiscard]] int barriers() const { return barriers_; }
  /// It holds as much work, or as much memory, as a submission should.
  [[nodiscard]] bool full() const;

 private:
  /// A copy of `bytes` in memory that the device can read.
  Place stage(std::span<const std::byte> bytes);
  void order(const Footprint& next, VkPipelineStageFlags stage);
  void barrier(VkPipelineStageFlags from, VkPipelineStageFlags to) const;

  Recorder recorder_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
  std::optional<VkResult> ending_;
  Place scratch_;  ///< The free part of a buffer that small staged copies share.
  std::vector<SharedBuffer> kept_;
  Footprint unordered_;             ///< Of the commands since the last barrier.
  VkPipelineStageFlags stage_ = 0;  ///< Of the last command.
  VkPipeline bound_ = VK_NULL_HANDLE;
  double work_ = 0;
  std::size_t staged_bytes_ = 0;
  int count_ = 0;
  int barriers_ = 0;
};

}  // namespace stoker::vulkan
