#include "backends/vulkan/device.hpp"

#include <algorithm>
#include <utility>

#include "backends/gpu/operands.hpp"
#include "backends/vulkan/families.hpp"
#include "stoker/experimental/kernel.hpp"

namespace stoker::vulkan {
namespace {

/// Vulkan does not tell a device's speed. GPUs of every size have about this balance.
constexpr experimental::PeakRates kRates{1e13, 5e11};

gpu::Fault& fault_word(const Gpu& gpu) { return *reinterpret_cast<gpu::Fault*>(gpu.fault->mapped); }

}  // namespace

Gpu::Gpu(Adapter described)
    : adapter(std::move(described)),
      device(create_device(adapter),
             [](VkDevice handle) { api().vkDestroyDevice(handle, nullptr); }),
      memory(adapter, device.get()),
      pipelines(adapter, device.get()),
      fault(memory.create(sizeof(gpu::Fault), Access::host_reads)),
      counters(memory.create(kCounters * sizeof(std::uint32_t), Access::device_only)),
      queue({adapter, device.get(), pipelines.layout(), memory}) {
  fault_word(*this) = gpu::Fault::none;
  queue.upload({counters}, std::vector<std::byte>(counters->bytes));
}

VulkanDevice::VulkanDevice(std::shared_ptr<Gpu> gpu, DeviceOptions options)
    : DeviceInterface(gpu->adapter.info, std::move(options), kRates), gpu_(std::move(gpu)) {}

void* VulkanDevice::allocate(std::size_t bytes) {
  if (void* address = gpu_->memory.allocate(bytes)) return address;
  // Freed memory may be waiting in the pool, or for the device to finish with it.
  gpu_->queue.retire(gpu_->memory.empty_pool());
  gpu_->queue.finish();
  return gpu_->memory.allocate(bytes);
}

void VulkanDevice::release(void* address, std::size_t /*bytes*/) noexcept {
  gpu_->queue.retire(gpu_->memory.release(address));
}

void VulkanDevice::upload(void* address, std::span<const std::byte> bytes) {
  gpu_->queue.upload(gpu_->memory.locate(address, bytes.size()), bytes);
}

void VulkanDevice::download(std::span<std::byte> bytes, const void* address) {
  gpu_->queue.download(bytes, gpu_->memory.locate(address, bytes.size()));
  gpu::raise_if_set(fault_word(*gpu_));
}

void VulkanDevice::synchronize() {
  gpu_->queue.finish();
  gpu::raise_if_set(fault_word(*gpu_));
}

std::size_t VulkanDevice::packed_bytes(const Tensor& weight, std::optional<Format> format) const {
  return gpu::packed_size(weight, format);
}

void VulkanDevice::pack(const Tensor& weight, std::optional<Format> format, void* address) {
  std::vector<Dispatch> dispatches;
  const Tensor source =
      pack_weight({.device = this, .stream = &dispatches}, weight, format, address);
  gpu_->queue.run(dispatches);
}

void VulkanDevice::launch(const experimental::Kernel& kernel, const experimental::Call& call) {
  gpu_->queue.run(list_dispatches({&kernel, &call}));
}

std::function<void()> VulkanDevice::lower(std::span<const experimental::Launch> launches) {
  std::vector<Dispatch> dispatches;
  for (const experimental::Launch& launch : launches) {
    std::ranges::move(list_dispatches(launch), std::back_inserter(dispatches));
  }
  return [this, replay = gpu_->queue.record(dispatches)] { gpu_->queue.run(replay); };
}

std::optional<double> VulkanDevice::time(const experimental::Launch& launch) {
  if (gpu_->adapter.seconds_per_tick == 0) return std::nullopt;
  return gpu_->queue.time(list_dispatches(launch));
}

std::vector<Dispatch> list_dispatches(const experimental::Launch& launch) {
  std::vector<Dispatch> dispatches;
  experimental::Call call = *launch.call;
  call.stream = &dispatches;
  launch.kernel->run(call);
  // A row's last shader does the bulk of its work.
  const experimental::Cost cost = experimental::cost_of(call);
  if (!dispatches.empty()) {
    dispatches.back().work =
        cost.flops + cost.bytes * kRates.flops_per_second / kRates.bytes_per_second;
  }
  return dispatches;
}

}  // namespace stoker::vulkan
