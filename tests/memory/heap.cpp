#include "memory/heap.hpp"

#include <cstdlib>
#include <new>

stoker::test::Meter& stoker::test::heap() {
  static constinit Meter meter;
  return meter;
}

using stoker::test::heap;

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  void* block = heap().grants() ? std::malloc(bytes) : nullptr;
  if (block != nullptr) ++heap().blocks_held;
  return block;
}

void* operator new(std::size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  if (block != nullptr) --heap().blocks_held;
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }
