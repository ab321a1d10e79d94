#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

namespace experimental {
class DeviceInterface;
}

enum class Backend : std::uint8_t { cpu, cuda, vulkan };

std::string_view to_string(Backend backend);

struct DeviceInfo {
  std::string name = {};  ///< What `Device::open` takes: "cpu", "cuda:0".
  Backend backend = Backend::cpu;
  int index = 0;
  std::string description = {};
  std::size_t memory_bytes = 0;
  std::string why_absent = {};  ///< Empty for a device that can be opened.
  bool software = false;        ///< A GPU that the CPU emulates. "auto" never picks one.
};

/// Every device found, and one entry with `why_absent` for each backend that has none.
std::vector<DeviceInfo> devices();

/// An engine's own allocator, for all tensor memory that Stoker asks for.
struct Allocator {
  /// Returns device memory aligned to 64 bytes, or null if there is none.
  std::function<void*(std::size_t bytes)> allocate = {};
  /// On a GPU, work already queued on the device's stream may still be using `data`.
  std::function<void(void* data, std::size_t bytes)> release = {};
};

struct DeviceOptions {
  /// For the CPU. 0 takes as many as the affinity mask and the cgroup quota allow.
  int threads = 0;
  /// For CUDA: a `cudaStream_t` of the primary context. Null is the default stream.
  void* stream = nullptr;
  /// On Vulkan it must hand out parts of tensors that Stoker made.
  Allocator allocator = {};
};

/// A cheap, shareable handle: a device, and the settings that calls on it run with.
/// A call runs with the handle of its given output, else of its first input.
class Device {
 public:
  /// `name` is "cpu", "cuda", "cuda:1", "vulkan", or "auto" for the first present of CUDA, a real
  /// Vulkan GPU and the CPU.
  static Device open(std::string_view name, const DeviceOptions& options = {});

  explicit Device(std::shared_ptr<experimental::DeviceInterface> implementation);
  // A handle is never empty, so moving one copies it.
  Device(const Device&) = default;
  Device& operator=(const Device&) = default;
  ~Device() = default;

  [[nodiscard]] const DeviceInfo& info() const;
  /// The host threads that a call may use.
  [[nodiscard]] int threads() const;

  /// A handle that launches on `stream`. `Tensor::to` moves a tensor to it without a copy.
  /// Ordering work between streams is left to the caller.
  [[nodiscard]] Device with_stream(void* stream) const;

  /// Waits for all work on this handle, and throws any error that a kernel deferred.
  void synchronize() const;

  [[nodiscard]] experimental::DeviceInterface& implementation() const { return *implementation_; }

 private:
  std::shared_ptr<experimental::DeviceInterface> implementation_;
};

}  // namespace stoker
