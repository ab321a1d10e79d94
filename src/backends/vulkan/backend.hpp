// All that the runtime sees of this backend.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "dispatch/combiner.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::vulkan {

std::vector<DeviceInfo> devices();
/// `info` is one of `devices()` that is present.
std::shared_ptr<experimental::DeviceInterface> open(const DeviceInfo& info, DeviceOptions options);
void add_kernels(experimental::Table& table);
std::span<const Combiner> combiners();

}  // namespace stoker::vulkan
