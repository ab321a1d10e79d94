// The Vulkan loader, opened at run time, and the process's one instance.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <type_traits>
#include <vector>

#include "core/shared_library.hpp"

namespace stoker::vulkan {

inline constexpr std::uint32_t kApiVersion = VK_API_VERSION_1_2;

/// Each function goes by its own name, and serves every device.
struct Api {
  SharedLibrary library{{"libvulkan.so.1"}, "no Vulkan loader was found (libvulkan.so.1)"};

  // NOLINTBEGIN(readability-identifier-naming): Vulkan's names
#define STOKER_FUNCTION(name) PFN_##name name = library[#name]
  STOKER_FUNCTION(vkGetInstanceProcAddr);
  STOKER_FUNCTION(vkGetDeviceProcAddr);
  STOKER_FUNCTION(vkCreateInstance);
  STOKER_FUNCTION(vkEnumeratePhysicalDevices);
  STOKER_FUNCTION(vkEnumerateDeviceExtensionProperties);
  STOKER_FUNCTION(vkGetPhysicalDeviceProperties);
  STOKER_FUNCTION(vkGetPhysicalDeviceProperties2);
  STOKER_FUNCTION(vkGetPhysicalDeviceFeatures2);
  STOKER_FUNCTION(vkGetPhysicalDeviceMemoryProperties);
  STOKER_FUNCTION(vkGetPhysicalDeviceQueueFamilyProperties);
  STOKER_FUNCTION(vkCreateDevice);
  STOKER_FUNCTION(vkDestroyDevice);
  STOKER_FUNCTION(vkGetDeviceQueue);
  STOKER_FUNCTION(vkDeviceWaitIdle);
  STOKER_FUNCTION(vkGetBufferDeviceAddress);

  STOKER_FUNCTION(vkCreateShaderModule);
  STOKER_FUNCTION(vkDestroyShaderModule);
  STOKER_FUNCTION(vkCreatePipelineLayout);
  STOKER_FUNCTION(vkDestroyPipelineLayout);
  STOKER_FUNCTION(vkCreatePipelineCache);
  STOKER_FUNCTION(vkGetPipelineCacheData);
  STOKER_FUNCTION(vkDestroyPipelineCache);
  STOKER_FUNCTION(vkCreateComputePipelines);
  STOKER_FUNCTION(vkDestroyPipeline);

  STOKER_FUNCTION(vkCreateCommandPool);
  STOKER_FUNCTION(vkResetCommandPool);
  STOKER_FUNCTION(vkDestroyCommandPool);
  STOKER_FUNCTION(vkAllocateCommandBuffers);
  STOKER_FUNCTION(vkBeginCommandBuffer);
  STOKER_FUNCTION(vkEndCommandBuffer);
  STOKER_FUNCTION(vkCmdPipelineBarrier);
  STOKER_FUNCTION(vkCmdBindPipeline);
  STOKER_FUNCTION(vkCmdPushConstants);
  STOKER_FUNCTION(vkCmdDispatch);
  STOKER_FUNCTION(vkCmdCopyBuffer);

  STOKER_FUNCTION(vkCreateQueryPool);
  STOKER_FUNCTION(vkDestroyQueryPool);
  STOKER_FUNCTION(vkCmdResetQueryPool);
  STOKER_FUNCTION(vkCmdWriteTimestamp);
  STOKER_FUNCTION(vkGetQueryPoolResults);

  STOKER_FUNCTION(vkQueueSubmit);
  STOKER_FUNCTION(vkCreateSemaphore);
  STOKER_FUNCTION(vkDestroySemaphore);
  STOKER_FUNCTION(vkGetSemaphoreCounterValue);
  STOKER_FUNCTION(vkWaitSemaphores);
#undef STOKER_FUNCTION
  // NOLINTEND(readability-identifier-naming)

  VkInstance instance = VK_NULL_HANDLE;
};

/// Loaded and started on first use. no_device if that fails.
const Api& api();

constexpr bool is_out_of_memory(VkResult result) {
  return result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

/// Throws if `result` is an error.
void check(VkResult result, std::string_view action);

/// What one of Vulkan's count-then-fill functions lists. Each item starts as `blank`.
template <class Item, class List, class... Arguments>
std::vector<Item> list_of(const Item& blank, List list, Arguments... arguments) {
  std::uint32_t count = 0;
  const auto lists_all = [&](Item* into) {
    if constexpr (std::is_void_v<decltype(list(arguments..., &count, into))>) {
      list(arguments..., &count, into);
      return true;
    } else {
      const VkResult result = list(arguments..., &count, into);
      check(result, "listing devices and what they offer");
      return result != VK_INCOMPLETE;
    }
  };
  std::vector<Item> items;
  // The list may grow between the two calls.
  for (bool complete = false; !complete;) {
    lists_all(nullptr);
    items.assign(count, blank);
    complete = items.empty() || lists_all(items.data());
  }
  items.resize(count);
  return items;
}

/// Puts `structure` at the head of the chain that `owner` points to.
template <class Owner, class Structure>
void chain(Owner& owner, Structure& structure) {
  structure.pNext = const_cast<void*>(static_cast<const void*>(owner.pNext));
  owner.pNext = &structure;
}

}  // namespace stoker::vulkan
