#pragma once

#include <memory>

#include "backends/gpu/fault.hpp"
#include "backends/vulkan/pipelines.hpp"
#include "backends/vulkan/queue.hpp"
#include "dispatch/device_clock.hpp"
#include "stoker/experimental/call.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::vulkan {

/// A logical device, which all handles of one GPU share.
struct Gpu {
  static constexpr std::int64_t kCounters = 1024;

  explicit Gpu(Adapter described);

  Adapter adapter;
  std::unique_ptr<VkDevice_T, void (*)(VkDevice)> device;
  Memory memory;
  Pipelines pipelines;
  SharedBuffer fault;
  /// Zeros, with which a shader's workgroups count themselves. It leaves them zero.
  SharedBuffer counters;
  Queue queue;  ///< Last, so that it waits for the device before the rest goes.
};

class VulkanDevice final : public experimental::DeviceInterface, public DeviceClock {
 public:
  VulkanDevice(std::shared_ptr<Gpu> gpu, DeviceOptions options);

  void* allocate(std::size_t bytes) override;
  void release(void* address, std::size_t bytes) noexcept override;
  void upload(void* address, std::span<const std::byte> bytes) override;
  void download(std::span<std::byte> bytes, const void* address) override;
  void synchronize() override;
  [[nodiscard]] std::size_t packed_bytes(const Tensor& weight,
                                         std::optional<Format> format) const override;
  void pack(const Tensor& weight, std::optional<Format> format, void* address) override;
  void launch(const experimental::Kernel& kernel, const experimental::Call& call) override;
  std::function<void()> lower(std::span<const experimental::Launch> launches) override;
  std::optional<double> time(const experimental::Launch& launch) override;

  [[nodiscard]] Gpu& gpu() const { return *gpu_; }

 private:
  std::shared_ptr<Gpu> gpu_;
};

inline Gpu& gpu_of(const experimental::Call& call) {
  return static_cast<VulkanDevice&>(*call.device).gpu();
}

/// A row does not launch its shaders, but lists them here.
inline std::vector<Dispatch>& dispatches_of(const experimental::Call& call) {
  return *static_cast<std::vector<Dispatch>*>(call.stream);
}

/// What running a launch comes to.
std::vector<Dispatch> list_dispatches(const experimental::Launch& launch);

}  // namespace stoker::vulkan
