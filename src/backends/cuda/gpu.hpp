#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "backends/cuda/driver.hpp"
#include "backends/cuda/kernels/arguments.cuh"
#include "backends/gpu/spares.hpp"

namespace stoker::cuda {

int attribute_of(int index, Attribute attribute);
/// The compute capability, as 90.
int architecture_of(int index);

/// What all handles of one GPU share. It lives as long as the process.
class Gpu {
 public:
  static Gpu& at(int index);
  explicit Gpu(int index);

  /// Makes this GPU's primary context current for a scope, and then the caller's own again.
  /// Meanwhile the thread may allocate and wait even though the program is capturing a graph on
  /// some other stream, which would otherwise fail and spoil that graph.
  class Use {
   public:
    explicit Use(const Gpu& gpu);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    bool pushed_;
    int capture_mode_ = Driver::kCaptureRelaxed;  ///< Swapped with the thread's.
  };

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int architecture() const { return architecture_; }
  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }
  /// The most shared memory that a block can ask for.
  [[nodiscard]] int shared_bytes() const { return shared_bytes_; }
  /// Whether a kernel in a graph may start before the one that it follows has ended.
  [[nodiscard]] bool overlaps_launches() const { return overlaps_launches_; }
  /// Whether it can read ordinary host memory in place, as on Grace Hopper.
  [[nodiscard]] bool reads_host_pages() const { return reads_host_pages_; }

  /// In order with `stream`. Null if memory has run out.
  void* allocate(std::size_t bytes, Handle stream);
  /// The block is kept a while, for the next tensor of its size on that stream.
  void release(void* address, std::size_t bytes, Handle stream) noexcept;
  /// Gives back the blocks that are kept for a stream, which may then be destroyed.
  void forget(Handle stream) noexcept;

  // The rest need a `Use`.

  /// The kernel `stoker_<name>` of the module that `key` names, which is compiled from `source()`
  /// once. It may be launched with `shared_bytes` of dynamic shared memory. If it `spares_cache`,
  /// a multiprocessor sets aside only what one block needs.
  Handle function(const std::string& key, std::string_view name, std::size_t shared_bytes,
                  bool spares_cache, const std::function<std::string()>& source);

  /// A clear word of host memory that kernels can write.
  Fault* borrow_fault();
  void return_fault(Fault* fault);

 private:
  struct Function {
    Handle handle = nullptr;
    std::size_t shared_bytes = 0;  ///< The most that a launch may ask for.
  };

  struct Block {
    void* address;
    Handle stream;
  };

  [[nodiscard]] void* ask_driver(std::size_t bytes, Handle stream) const;
  void give_back(const Block& block) const noexcept;

  int index_;
  int architecture_;
  int multiprocessors_;
  int shared_bytes_;
  bool overlaps_launches_;
  bool reads_host_pages_;
  std::size_t memory_bytes_ = 0;
  Handle context_ = nullptr;
  Handle pool_ = nullptr;  ///< Null if the GPU has no stream-ordered allocation.

  std::mutex mutex_;
  std::unordered_map<std::string, Function> functions_;
  std::vector<Fault*> spare_faults_;

  std::mutex memory_mutex_;
  gpu::Spares<Block> spares_;
};

}  // namespace stoker::cuda
