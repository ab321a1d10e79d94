#include "backends/vulkan/backend.hpp"

#include <unistd.h>

#include <map>
#include <mutex>
#include <utility>

#include "backends/vulkan/device.hpp"
#include "backends/vulkan/families.hpp"
#include "core/fail.hpp"

namespace stoker::vulkan {
namespace {

/// A GPU stays open, with its pipelines, for as long as the process lives.
struct Opened {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Gpu>> gpus;
};

Opened& opened() {
  static Opened& all = *new Opened;
  return all;
}

/// A driver whose threads are still at work may crash once its own statics are destroyed.
class WaitAtExit {
 public:
  ~WaitAtExit() {
    if (getpid() != process_) return;  // A child of fork has none of those threads.
    const std::scoped_lock lock(opened().mutex);
    for (const auto& [index, gpu] : opened().gpus) {
      try {
        if (gpu) gpu->queue.finish();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device is idle
      }
    }
  }

 private:
  pid_t process_ = getpid();
};

}  // namespace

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
  const std::scoped_lock lock(opened().mutex);
  std::shared_ptr<Gpu>& gpu = opened().gpus[info.index];
  if (!gpu) gpu = std::make_shared<Gpu>(adapters().at(info.index));
  static const WaitAtExit wait;
  // The exiting thread's own variables go first, even before the statics that a driver makes later.
  if (gettid() == getpid()) thread_local const WaitAtExit wait_sooner;
  options.threads = 1;
  return std::make_shared<VulkanDevice>(gpu, std::move(options));
}

void add_kernels(experimental::Table& table) {
  for (const auto add :
       {add_map_rows, add_sweep_rows, add_training_rows, add_rope_rows, add_movement_rows,
        add_lookup_rows, add_nf4_rows, add_matvec_rows, add_ordered_product_rows, add_gemm_rows,
        add_conv_rows, add_conv_scan_backward_rows, add_attention_rows, add_attention_backward_rows,
        add_sampling_rows, add_state_space_rows}) {
    add(table);
  }
}

}  // namespace stoker::vulkan
