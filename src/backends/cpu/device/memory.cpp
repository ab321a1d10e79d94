#include "backends/cpu/device/memory.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace stoker::cpu {
namespace {

/// Below this, malloc's own caches are quicker than a lock.
constexpr std::size_t kSmallBlock = 64 << 10;
constexpr std::size_t kHugePage = 2 << 20;
/// Blocks share regions, so that a matrix far smaller than a huge page still lies on one.
constexpr std::size_t kRegion = 32 << 20;
/// Empty regions beyond a limit go back to the system. It rises whenever that proves a waste, since
/// fresh pages take longer to clear than a kernel takes to fill them.
constexpr std::size_t kFirstIdleLimit = 64 << 20;
constexpr std::size_t kHighestIdleLimit = 1 << 30;

constexpr std::size_t align_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// The bytes from `address` to the next multiple of `unit` above it.
std::size_t gap_after(const void* address, std::size_t unit) {
  return unit - reinterpret_cast<std::uintptr_t>(address) % unit;
}

std::byte* map_region(std::size_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const std::size_t head = gap_after(mapping, kHugePage);
  std::byte* begin = static_cast<std::byte*>(mapping) + head;
  munmap(mapping, head);
  if (head < kHugePage) munmap(begin + bytes, kHugePage - head);
#ifdef MADV_HUGEPAGE
  madvise(begin, bytes, MADV_HUGEPAGE);
#endif
  return begin;
}

/// Cuts blocks from regions by best fit, and joins them again when they are released.
class Pool {
 public:
  static Pool& instance() {
    // Never destroyed: a static tensor may be released after this library's destructors have run.
    static Pool& pool = *new Pool;
    return pool;
  }

  void* allocate(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    // There is room for every block to leave a hole, so `release` never allocates.
    holes_.reserve(align_up(holes_.size() + blocks_ + 2, 256));
    auto hole = std::ranges::min_element(holes_, {}, [&](const Hole& candidate) {
      return candidate.bytes < bytes ? std::numeric_limits<std::size_t>::max() : candidate.bytes;
    });
    if (hole == holes_.end() || hole->bytes < bytes) hole = add_region(bytes);
    if (hole == holes_.end()) return nullptr;
    std::byte* block = hole->begin;
    hole->begin += bytes;
    hole->bytes -= bytes;
    if (hole->bytes == 0) holes_.erase(hole);
    ++blocks_;
    return block;
  }

  void release(std::byte* block, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    --blocks_;
    auto hole = holes_.insert(position_of(block), {block, bytes});
    if (hole + 1 != holes_.end()) join_with_next(hole);
    if (hole != holes_.begin()) join_with_next(hole - 1);
    if (trim(idle_limit_) > 0) last_unmapped_block_ = bytes;
  }

  std::size_t bytes() {
    const std::scoped_lock lock(mutex_);
    std::size_t total = 0;
    for (const Hole& region : regions_) total += region.bytes;
    return total;
  }

 private:
  struct Hole {
    std::byte* begin;
    std::size_t bytes;
    bool operator==(const Hole&) const = default;
  };
  using Holes = std::vector<Hole>;

  Pool() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  Holes::iterator position_of(const std::byte* address) {
    return std::ranges::lower_bound(holes_, address, {}, &Hole::begin);
  }

  Holes::iterator add_region(std::size_t block_bytes) {
    trim(0);  // No idle region was large enough, and keeping them would raise the peak.
    regions_.reserve(align_up(regions_.size() + 1, 256));
    const std::size_t bytes = align_up(std::max(block_bytes, kRegion), kHugePage);
    if (std::exchange(last_unmapped_block_, 0) == block_bytes) {
      idle_limit_ = std::min(idle_limit_ + bytes, kHighestIdleLimit);
    }
    std::byte* begin = map_region(bytes);
    if (begin == nullptr) return holes_.end();
    regions_.push_back({begin, bytes});
    return holes_.insert(position_of(begin), regions_.back());
  }

  void join_with_next(Holes::iterator hole) {
    const Hole next = hole[1];
    if (hole->begin + hole->bytes != next.begin) return;
    if (std::ranges::find(regions_, next.begin, &Hole::begin) != regions_.end()) return;
    hole->bytes += next.bytes;
    holes_.erase(hole + 1);
  }

  /// Unmaps the empty regions that do not fit in `limit`, and counts them.
  std::size_t trim(std::size_t limit) {
    return std::erase_if(regions_, [&](const Hole& region) {
      const auto hole = position_of(region.begin);
      if (hole == holes_.end() || *hole != region) return false;
      if (region.bytes <= limit) {
        limit -= region.bytes;
        return false;
      }
      munmap(region.begin, region.bytes);
      holes_.erase(hole);
      return true;
    });
  }

  std::mutex mutex_;
  Holes regions_;
  Holes holes_;  ///< By address.
  std::size_t blocks_ = 0;
  std::size_t idle_limit_ = kFirstIdleLimit;
  std::size_t last_unmapped_block_ = 0;  ///< The size of the block whose release did that.
};

/// aligned_alloc bypasses malloc's thread cache, so this aligns by itself and notes the padding in
/// the byte before the block.
void* allocate_small(std::size_t bytes) {
  auto* start = static_cast<std::uint8_t*>(std::malloc(bytes + kCacheLine));
  if (start == nullptr) return nullptr;
  const std::size_t padding = gap_after(start, kCacheLine);
  start[padding - 1] = static_cast<std::uint8_t>(padding);
  return start + padding;
}

void release_small(std::uint8_t* block) { std::free(block - block[-1]); }

}  // namespace

void* allocate(std::size_t bytes) noexcept {
  if (bytes < kSmallBlock) return allocate_small(bytes);
  if (bytes > std::numeric_limits<std::size_t>::max() / 2) return nullptr;
  try {
    return Pool::instance().allocate(align_up(bytes, kCacheLine));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void release(void* address, std::size_t bytes) noexcept {
  if (bytes < kSmallBlock) {
    release_small(static_cast<std::uint8_t*>(address));
  } else {
    Pool::instance().release(static_cast<std::byte*>(address), align_up(bytes, kCacheLine));
  }
}

std::size_t pooled_bytes() { return Pool::instance().bytes(); }

}  // namespace stoker::cpu
