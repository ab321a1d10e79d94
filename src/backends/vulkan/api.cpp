#include "backends/vulkan/api.hpp"

#include <memory>

#include "core/fail.hpp"

namespace stoker::vulkan {

const Api& api() {
  static const Api& instance = *[] {
    auto loaded = std::make_unique<Api>();
    // The newest that is used where a device has it. A device needs only `kApiVersion`.
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .pEngineName = "Stoker",
                                        .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo request{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    const VkResult result = loaded->vkCreateInstance(&request, nullptr, &loaded->instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
      fail(ErrorCode::no_device, "no Vulkan driver was found");
    }
    check(result, "starting");
    return loaded.release();  // Tensors may be freed by static destructors.
  }();
  return instance;
}

void check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  if (is_out_of_memory(result)) {
    fail(ErrorCode::out_of_memory, "Vulkan ran out of memory while {}", action);
  }
  if (result == VK_ERROR_DEVICE_LOST) {
    fail(ErrorCode::device_failure, "the Vulkan device was lost while {}", action);
  }
  fail(ErrorCode::device_failure, "Vulkan failed while {}: error {}", action,
       static_cast<int>(result));
}

}  // namespace stoker::vulkan
