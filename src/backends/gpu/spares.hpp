#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

namespace stoker::gpu {

/// Freed memory beyond this goes back to the driver, for the other users of the GPU.
constexpr std::size_t spare_bytes(std::size_t device_bytes) {
  return std::max(std::size_t{256} << 20U, device_bytes / 32);
}

/// Freed blocks of device memory, which the next tensors can have without a call to the driver.
template <class Block>
class Spares {
 public:
  void keep(std::size_t bytes, Block block) {
    entries_.push_back({bytes, std::move(block)});
    bytes_ += bytes;
  }

  /// The latest for which `suits(bytes, block)` holds, after passing over `skipped` such.
  template <class Suits>
  std::optional<Block> take(const Suits& suits, int skipped = 0) {
    for (std::size_t i = entries_.size(); i-- > 0;) {
      if (suits(entries_[i].bytes, entries_[i].block) && skipped-- == 0) return remove(i);
    }
    return std::nullopt;
  }

  /// One to give back, if together they are larger than `limit` or too many to search. That is
  /// the oldest, unless the latest could never stay.
  std::optional<Block> take_excess(std::size_t limit) {
    if (bytes_ <= limit && entries_.size() <= kMostBlocks) return std::nullopt;
    return remove(entries_.back().bytes > limit ? entries_.size() - 1 : 0);
  }

 private:
  static constexpr std::size_t kMostBlocks = 512;

  struct Entry {
    std::size_t bytes;
    Block block;
  };

  Block remove(std::size_t index) {
    Block block = std::move(entries_[index].block);
    bytes_ -= entries_[index].bytes;
    entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(index));
    return block;
  }

  std::vector<Entry> entries_;  ///< Oldest first.
  std::size_t bytes_ = 0;
};

}  // namespace stoker::gpu
