// VulkanMemoryAllocator, set to find Vulkan's functions through the loader that we opened.
#pragma once

#include "backends/vulkan/api.hpp"

#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 1
#define VMA_STATS_STRING_ENABLED 0
#include <vk_mem_alloc.h>
