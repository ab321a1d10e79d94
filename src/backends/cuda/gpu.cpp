#include "backends/cuda/gpu.hpp"

#include <map>

#include "backends/cuda/compiler.hpp"
#include "core/fail.hpp"

namespace stoker::cuda {
namespace {

int device_at(int index) {
  int device = 0;
  check(driver().device_get(&device, index), "finding a GPU");
  return device;
}

Handle load(const std::string& image, std::string_view name) {
  Handle module = nullptr;
  Handle function = nullptr;
  check(driver().module_load(&module, image.data()), "loading a kernel");
  check(driver().module_function(&function, module, text("stoker_{}", name).c_str()),
        "loading a kernel");
  return function;
}

}  // namespace

int attribute_of(int index, Attribute attribute) {
  int value = 0;
  check(driver().device_attribute(&value, attribute, device_at(index)), "describing a GPU");
  return value;
}

int architecture_of(int index) {
  return 10 * attribute_of(index, Attribute::capability_major) +
         attribute_of(index, Attribute::capability_minor);
}

Gpu& Gpu::at(int index) {
  static std::mutex mutex;
  static auto& opened = *new std::map<int, Gpu>;  // Tensors may be freed by static destructors.
  const std::scoped_lock lock(mutex);
  return opened.try_emplace(index, index).first->second;
}

Gpu::Gpu(int index)
    : index_(index),
      architecture_(architecture_of(index)),
      multiprocessors_(attribute_of(index, Attribute::multiprocessors)),
      shared_bytes_(attribute_of(index, Attribute::shared_bytes)),
      overlaps_launches_(architecture_ >= 90 && driver_version() >= 12030),
      reads_host_pages_(attribute_of(index, Attribute::host_page_tables) != 0) {
  check(driver().context_retain(&context_, device_at(index)), "opening the GPU");
  check(driver().device_memory(&memory_bytes_, device_at(index)), "describing a GPU");
  if (attribute_of(index, Attribute::memory_pools) == 0) return;
  const Use use(*this);
  const PoolProperties properties{.device = index};
  check(driver().pool_create(&pool_, &properties), "making a memory pool");
  std::uint64_t threshold = gpu::spare_bytes(0);
  check(driver().pool_set(pool_, Driver::kPoolReleaseThreshold, &threshold),
        "making a memory pool");
}

// A push fails only once the driver has shut down, and then the call that follows reports it.
Gpu::Use::Use(const Gpu& gpu) {
  Handle current = nullptr;
  driver().context_current(&current);
  pushed_ = current != gpu.context_;
  if (pushed_) driver().context_push(gpu.context_);
  driver().capture_mode_swap(&capture_mode_);
}

Gpu::Use::~Use() {
  driver().capture_mode_swap(&capture_mode_);
  Handle popped = nullptr;
  if (pushed_) driver().context_pop(&popped);
}

void* Gpu::allocate(std::size_t bytes, Handle stream) {
  const std::scoped_lock lock(memory_mutex_);
  const auto suits = [&](std::size_t size, const Block& block) {
    return size == bytes && block.stream == stream;
  };
  if (const std::optional<Block> spare = spares_.take(suits)) return spare->address;
  const Use use(*this);
  if (void* address = ask_driver(bytes, stream)) return address;
  while (const std::optional<Block> spare = spares_.take_excess(0)) {
    give_back(*spare);
    driver().stream_synchronize(spare->stream);
  }
  return ask_driver(bytes, stream);
}

void Gpu::release(void* address, std::size_t bytes, Handle stream) noexcept {
  const std::scoped_lock lock(memory_mutex_);
  spares_.keep(bytes, {address, stream});
  while (const std::optional<Block> spare = spares_.take_excess(gpu::spare_bytes(memory_bytes_))) {
    give_back(*spare);
  }
}

void Gpu::forget(Handle stream) noexcept {
  const std::scoped_lock lock(memory_mutex_);
  const auto suits = [&](std::size_t /*size*/, const Block& block) {
    return block.stream == stream;
  };
  while (const std::optional<Block> spare = spares_.take(suits)) give_back(*spare);
}

void* Gpu::ask_driver(std::size_t bytes, Handle stream) const {
  void* address = nullptr;
  const Status status = pool_ ? driver().pool_allocate(&address, bytes, pool_, stream)
                              : driver().allocate(&address, bytes);
  if (status == Status::out_of_memory) return nullptr;
  check(status, "allocating memory");
  return address;
}

void Gpu::give_back(const Block& block) const noexcept {
  const Use use(*this);
  if (pool_) {
    driver().pool_release(block.address, block.stream);
  } else {
    driver().stream_synchronize(block.stream);
    driver().release(block.address);
  }
}

Handle Gpu::function(const std::string& key, std::string_view name, std::size_t shared_bytes,
                     bool spares_cache, const std::function<std::string()>& source) {
  std::unique_lock lock(mutex_);
  Function& function = functions_[key];
  if (function.handle == nullptr) {
    lock.unlock();  // Other threads go on launching meanwhile.
    const std::string image = compile(source(), architecture_);
    lock.lock();
    if (function.handle == nullptr) function.handle = load(image, name);
  }
  // Only ever raised, since another thread may be about to launch with more.
  if (shared_bytes > function.shared_bytes) {
    check(driver().function_set(function.handle, Driver::kFunctionSharedLimit,
                                static_cast<int>(shared_bytes)),
          "reserving shared memory");
    if (spares_cache) {
      // The driver rounds it up to a size that the hardware has.
      constexpr int kForNextKernel = 8 << 10;
      const int percent = 100 * (static_cast<int>(shared_bytes) + kForNextKernel) / shared_bytes_;
      check(driver().function_set(function.handle, Driver::kFunctionSharedPercent, percent),
            "dividing shared memory from the cache");
    }
    function.shared_bytes = shared_bytes;
  }
  return function.handle;
}

Fault* Gpu::borrow_fault() {
  const std::scoped_lock lock(mutex_);
  if (spare_faults_.empty()) {
    // Pinning memory takes about a millisecond, so it is done for many handles at once.
    constexpr std::size_t kCount = 256;
    void* page = nullptr;
    check(driver().host_allocate(&page, kCount * sizeof(Fault), Driver::kHostPortableAndMapped),
          "pinning host memory");
    for (std::size_t i = 0; i < kCount; ++i) spare_faults_.push_back(static_cast<Fault*>(page) + i);
  }
  Fault* fault = spare_faults_.back();
  spare_faults_.pop_back();
  *fault = Fault::none;
  return fault;
}

void Gpu::return_fault(Fault* fault) {
  const std::scoped_lock lock(mutex_);
  spare_faults_.push_back(fault);
}

}  // namespace stoker::cuda
