#include "core/storage.hpp"

#include <cstdint>
#include <new>

#include "core/fail.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::detail {
namespace {

constexpr std::size_t kAlignment = 64;

/// A small tensor on the host holds its memory itself, which halves the calls to malloc.
struct SmallStorage : Storage {
  static constexpr std::size_t kCapacity = 256;

  SmallStorage(const Device& handle, std::size_t size) : Storage(handle, size) {
    base = room + (-reinterpret_cast<std::uintptr_t>(room) % kAlignment);
  }

  std::byte room[kCapacity + kAlignment];
};

/// Holds the caller's allocator to the alignment that kernels rely on.
void* ask(const Allocator& allocator, std::size_t bytes) {
  void* address = nullptr;
  try {
    address = allocator.allocate(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  if (reinterpret_cast<std::uintptr_t>(address) % kAlignment == 0) return address;
  allocator.release(address, bytes);
  fail(ErrorCode::invalid_argument, "the allocator gave memory that is not aligned to {} bytes",
       kAlignment);
}

}  // namespace

Storage::~Storage() {
  if (!allocated) return;
  experimental::DeviceInterface& source = device.implementation();
  if (const Allocator& custom = source.options().allocator; custom.release) {
    custom.release(base, bytes);
  } else {
    source.release(base, bytes);
  }
}

std::shared_ptr<Storage> Storage::make(const Device& device, std::size_t bytes) {
  const experimental::DeviceInterface& source = device.implementation();
  if (bytes > 0 && bytes <= SmallStorage::kCapacity && source.info().backend == Backend::cpu &&
      !source.options().allocator.allocate) {
    return std::make_shared<SmallStorage>(device, bytes);
  }
  auto storage = std::make_shared<Storage>(device, bytes);
  storage->allocate();
  return storage;
}

void Storage::allocate() {
  base = nullptr;
  if (bytes == 0) return;
  experimental::DeviceInterface& source = device.implementation();
  const Allocator& custom = source.options().allocator;
  base = static_cast<std::byte*>(custom.allocate ? ask(custom, bytes) : source.allocate(bytes));
  if (base == nullptr) {
    fail(ErrorCode::out_of_memory, "out of memory on {}: cannot allocate {} bytes",
         source.info().name, bytes);
  }
  allocated = true;
}

std::shared_ptr<Storage> Storage::alias(const std::shared_ptr<Storage>& original,
                                        const Device& device) {
  auto storage = std::make_shared<Storage>(device, original->bytes);
  storage->base = original->base;
  storage->owner = original;
  storage->packing = original->packing;
  return storage;
}

}  // namespace stoker::detail
