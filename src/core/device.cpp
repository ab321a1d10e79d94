#include "stoker/device.hpp"

#include <array>

#include "stoker/experimental/device_interface.hpp"

namespace stoker {

std::string_view to_string(Backend backend) {
  static constexpr auto kNames = std::to_array<std::string_view>({"cpu", "cuda"});
  return kNames.at(static_cast<std::size_t>(backend));
}

const DeviceInfo& Device::info() const { return implementation_->info(); }

int Device::threads() const { return implementation_->options().threads; }

void Device::synchronize() const { implementation_->synchronize(); }

}  // namespace stoker
