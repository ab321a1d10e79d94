#include "core/storage.hpp"

#include "core/fail.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::detail {

Storage::~Storage() {
  if (!allocated) return;
  experimental::DeviceInterface& source = device.implementation();
  if (const Allocator& custom = source.options().allocator; custom.release) {
    custom.release(base, bytes);
  } else {
    source.release(base, bytes);
  }
}

void Storage::allocate() {
  base = nullptr;
  if (bytes == 0) return;
  experimental::DeviceInterface& source = device.implementation();
  const Allocator& custom = source.options().allocator;
  base = static_cast<std::byte*>(custom.allocate ? custom.allocate(bytes) : source.allocate(bytes));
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
