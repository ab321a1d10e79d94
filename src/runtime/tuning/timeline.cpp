#include "stoker/experimental/timeline.hpp"

#include "core/fail.hpp"
#include "dispatch/describe.hpp"
#include "dispatch/device_clock.hpp"
#include "runtime/observer.hpp"
#include "runtime/tuning/stopwatch.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::experimental {

std::vector<TimedLaunch> timeline(const std::function<void()>& calls) {
  require(calls != nullptr, "a timeline needs a function that makes the calls");
  std::vector<TimedLaunch> launches;
  const Stopwatch clock;
  const auto time_launch = [&](const Kernel& row, const Call& call) {
    call.device->synchronize();
    const double start = clock.seconds();
    auto* own_clock = dynamic_cast<DeviceClock*>(call.device);
    const std::optional<double> own = own_clock ? own_clock->time({&row, &call}) : std::nullopt;
    if (!own) call.device->launch(row, call);
    call.device->synchronize();
    const double seconds = own.value_or(clock.seconds() - start);
    const Cost cost = call.op->actual_cost ? call.op->actual_cost(call) : cost_of(call);
    launches.push_back({&row, describe_call(call), cost, start, seconds});
  };
  const Observer observer({.launch = time_launch});
  calls();
  return launches;
}

}  // namespace stoker::experimental
