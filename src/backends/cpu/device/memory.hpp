// The process's pool of tensor memory.
#pragma once

#include <cstddef>

namespace stoker::cpu {

inline constexpr std::size_t kCacheLine = 64;

/// Aligned to a cache line, or null if memory has run out.
void* allocate(std::size_t bytes) noexcept;
void release(void* address, std::size_t bytes) noexcept;

/// The address space that the pool holds, in use or not.
std::size_t pooled_bytes();

}  // namespace stoker::cpu
