// Hidden, so that it cannot meet another copy in the user's process.
#define VMA_CALL_PRE __attribute__((visibility("hidden")))
#define VMA_IMPLEMENTATION
#include "backends/vulkan/allocator.hpp"
