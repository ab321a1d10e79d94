#include "stoker/device.hpp"

#include <array>
#include <utility>

#include "core/fail.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker {

std::string_view to_string(Backend backend) {
  static constexpr auto kNames = std::to_array<std::string_view>({"cpu", "cuda", "vulkan"});
  return kNames.at(static_cast<std::size_t>(backend));
}

Device::Device(std::shared_ptr<experimental::DeviceInterface> implementation)
    : implementation_(std::move(implementation)) {
  require(implementation_ != nullptr, "a device needs an implementation");
}

const DeviceInfo& Device::info() const { return implementation_->info(); }

int Device::threads() const { return implementation_->options().threads; }

void Device::synchronize() const { implementation_->synchronize(); }

}  // namespace stoker
