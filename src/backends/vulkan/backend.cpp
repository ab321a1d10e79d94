#include "backends/vulkan/backend.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "backends/vulkan/device.hpp"
#include "backends/vulkan/families.hpp"
#include "core/fail.hpp"

namespace stoker::vulkan {

std::vector<DeviceInfo> devices() {
  try {
    std::vector<DeviceInfo> found;
    for (const Adapter& adapter : adapters()) found.push_back(adapter.info);
    if (found.empty()) fail(ErrorCode::no_device, "no Vulkan driver reports a device");
    return found;
  } catch (const Error& error) {
    return {{.name = "vulkan", .backend = Backend::vulkan, .why_absent = error.what()}};
  }
}

std::shared_ptr<experimental::DeviceInterface> open(const DeviceInfo& info, DeviceOptions options) {
  // A GPU stays open, with its pipelines, for as long as the process lives.
  static std::mutex mutex;
  static auto& opened = *new std::map<int, std::shared_ptr<Gpu>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Gpu>& gpu = opened[info.index];
  if (!gpu) gpu = std::make_shared<Gpu>(adapters().at(info.index));
  options.threads = 1;
  return std::make_shared<VulkanDevice>(gpu, std::move(options));
}

void add_kernels(experimental::Table& table) {
  for (const auto add : {add_map_rows, add_sweep_rows, add_rope_rows, add_movement_rows,
                         add_lookup_rows, add_matmul_rows, add_attention_rows, add_sampling_rows}) {
    add(table);
  }
}

}  // namespace stoker::vulkan
