#include "backends/vulkan/memory.hpp"

#include <algorithm>
#include <utility>

#include "backends/vulkan/allocator.hpp"
#include "core/fail.hpp"

namespace stoker::vulkan {
namespace {

constexpr std::size_t kAlignment = 256;
/// A shader that writes a buffer just freed needs a barrier, which takes longer than a small
/// shader does. So this many small buffers of a size take turns.
constexpr int kTurns = 8;
constexpr std::size_t kSmallBytes = std::size_t{1} << 20U;

VmaAllocator create_allocator(const Adapter& adapter, VkDevice device) {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = api().vkGetInstanceProcAddr,
                                     .vkGetDeviceProcAddr = api().vkGetDeviceProcAddr};
  const VmaAllocatorCreateInfo request{.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                                       .physicalDevice = adapter.handle,
                                       .device = device,
                                       .pVulkanFunctions = &functions,
                                       .instance = api().instance,
                                       .vulkanApiVersion = kApiVersion};
  VmaAllocator allocator = nullptr;
  check(vmaCreateAllocator(&request, &allocator), "making an allocator");
  return allocator;
}

VmaAllocationCreateInfo placement_for(Access access) {
  if (access == Access::device_only) {
    // Required, so that a full GPU is an error and not a tensor that crawls across the bus.
    return {.usage = VMA_MEMORY_USAGE_AUTO_PREFER_DEVICE,
            .requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  }
  const VmaAllocationCreateFlags pattern =
      access == Access::host_writes ? VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT
                                    : VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT;
  return {.flags = pattern | VMA_ALLOCATION_CREATE_MAPPED_BIT,
          .usage = VMA_MEMORY_USAGE_AUTO_PREFER_HOST,
          .requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT};
}

}  // namespace

Buffer::~Buffer() {
  if (allocation != nullptr) vmaDestroyBuffer(allocator, handle, allocation);
}

Memory::Memory(const Adapter& adapter, VkDevice device)
    : adapter_(adapter),
      device_(device),
      allocator_(create_allocator(adapter, device), vmaDestroyAllocator) {}

SharedBuffer Memory::try_create(std::size_t bytes, Access access) const {
  if (bytes > adapter_.max_allocation_bytes || bytes > adapter_.info.memory_bytes) return nullptr;
  const VkBufferCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = bytes,
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  const VmaAllocationCreateInfo placement = placement_for(access);
  auto buffer = std::make_shared<Buffer>();
  VmaAllocationInfo made{};
  const VkResult result =
      vmaCreateBufferWithAlignment(allocator_.get(), &request, &placement, kAlignment,
                                   &buffer->handle, &buffer->allocation, &made);
  if (is_out_of_memory(result)) return nullptr;
  check(result, "allocating memory");
  const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = buffer->handle};
  buffer->allocator = allocator_.get();
  buffer->address = api().vkGetBufferDeviceAddress(device_, &which);
  buffer->bytes = bytes;
  buffer->mapped = static_cast<std::byte*>(made.pMappedData);
  return buffer;
}

SharedBuffer Memory::create(std::size_t bytes, Access access) const {
  SharedBuffer buffer = try_create(bytes, access);
  if (!buffer) check(VK_ERROR_OUT_OF_DEVICE_MEMORY, text("allocating {} bytes", bytes));
  return buffer;
}

void* Memory::allocate(std::size_t bytes) {
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  const std::scoped_lock lock(mutex_);
  const auto suits = [bytes](std::size_t size, const SharedBuffer& /*buffer*/) {
    return size >= bytes && size <= bytes + bytes / 8;
  };
  SharedBuffer buffer = pool_.take(suits, bytes <= kSmallBytes ? kTurns - 1 : 0).value_or(nullptr);
  if (!buffer) buffer = try_create(bytes, Access::device_only);
  if (!buffer) return nullptr;
  const std::uint64_t address = buffer->address;
  in_use_.emplace(address, std::move(buffer));
  return reinterpret_cast<void*>(address);
}

std::vector<SharedBuffer> Memory::release(const void* address) {
  const std::scoped_lock lock(mutex_);
  SharedBuffer buffer =
      std::move(in_use_.extract(reinterpret_cast<std::uint64_t>(address)).mapped());
  const std::size_t bytes = buffer->bytes;
  pool_.keep(bytes, std::move(buffer));
  return take_excess(gpu::spare_bytes(adapter_.info.memory_bytes));
}

std::vector<SharedBuffer> Memory::empty_pool() {
  const std::scoped_lock lock(mutex_);
  return take_excess(0);
}

std::vector<SharedBuffer> Memory::take_excess(std::size_t bytes) {
  std::vector<SharedBuffer> buffers;
  while (auto buffer = pool_.take_excess(bytes)) buffers.push_back(std::move(*buffer));
  return buffers;
}

Place Memory::locate(const void* address, std::size_t bytes) {
  const auto first = reinterpret_cast<std::uint64_t>(address);
  const std::scoped_lock lock(mutex_);
  const auto above = in_use_.upper_bound(first);
  const SharedBuffer buffer = above == in_use_.begin() ? nullptr : std::prev(above)->second;
  require(buffer && first + bytes <= buffer->address + buffer->bytes,
          "the tensor does not lie in memory of {}", adapter_.info.name);
  return {buffer, first - buffer->address};
}

}  // namespace stoker::vulkan
