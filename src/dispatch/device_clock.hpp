#pragma once

#include <optional>

#include "stoker/experimental/device_interface.hpp"

namespace stoker {

/// What a device also is, if it can time a launch itself. The host's clock would add a launch and a
/// wait, which take longer than a small kernel.
class DeviceClock {
 public:
  DeviceClock() = default;
  DeviceClock(const DeviceClock&) = delete;
  DeviceClock& operator=(const DeviceClock&) = delete;
  virtual ~DeviceClock() = default;

  /// Runs the launch, waits for it, and gives its seconds. If it cannot, it does nothing.
  virtual std::optional<double> time(const experimental::Launch& launch) = 0;
};

}  // namespace stoker
