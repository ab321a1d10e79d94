#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/gpu/spares.hpp"
#include "backends/vulkan/adapter.hpp"

struct VmaAllocator_T;   // NOLINT(readability-identifier-naming)
struct VmaAllocation_T;  // NOLINT(readability-identifier-naming)

namespace stoker::vulkan {

enum class Access : std::uint8_t { device_only, host_writes, host_reads };

/// Whoever may still use it on the device holds it.
struct Buffer {
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  VmaAllocator_T* allocator = nullptr;
  VmaAllocation_T* allocation = nullptr;
  VkBuffer handle = VK_NULL_HANDLE;
  std::uint64_t address = 0;
  std::size_t bytes = 0;
  std::byte* mapped = nullptr;  ///< Coherent, and null unless the host has access.
};
using SharedBuffer = std::shared_ptr<Buffer>;

/// A place in a buffer.
struct Place {
  SharedBuffer buffer;
  std::size_t offset = 0;

  [[nodiscard]] std::uint64_t address() const { return buffer->address + offset; }
};

/// A device's buffers. Those of tensors are known by their addresses, and are pooled when freed:
/// the queue runs in order, so the next tensor can have one at once.
class Memory {
 public:
  Memory(const Adapter& adapter, VkDevice device);

  /// Null if memory has run out.
  [[nodiscard]] SharedBuffer try_create(std::size_t bytes, Access access) const;
  [[nodiscard]] SharedBuffer create(std::size_t bytes, Access access) const;

  /// For a tensor. Null if memory has run out.
  void* allocate(std::size_t bytes);
  /// These two return the buffers that leave the pool.
  std::vector<SharedBuffer> release(const void* address);
  std::vector<SharedBuffer> empty_pool();
  /// Refuses a range that is not all in one tensor's buffer.
  Place locate(const void* address, std::size_t bytes);

 private:
  std::vector<SharedBuffer> take_excess(std::size_t bytes);

  const Adapter& adapter_;
  VkDevice device_;
  std::unique_ptr<VmaAllocator_T, void (*)(VmaAllocator_T*)> allocator_;

  std::mutex mutex_;
  std::map<std::uint64_t, SharedBuffer> in_use_;
  gpu::Spares<SharedBuffer> pool_;
};

}  // namespace stoker::vulkan
