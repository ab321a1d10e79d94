#include "timing.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "stoker/capture.hpp"

namespace stoker::cli {
namespace {

constexpr int kSamples = 5;
/// Long enough that waiting for the device, some microseconds, does not show.
constexpr double kSampleSeconds = 5e-3;

double time_warm(const Device& device, const std::function<void()>& work) {
  work();  // Compiles kernels and touches pages.
  const auto repeats = static_cast<int>(std::ceil(kSampleSeconds / time_once(device, work)));
  const auto repeat = [&] {
    for (int i = 0; i < repeats; ++i) work();
  };
  std::vector<double> samples(kSamples);
  for (double& seconds : samples) seconds = time_once(device, repeat) / repeats;
  return median(samples);
}

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double time_once(const Device& device, const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  device.synchronize();
  const Clock::time_point start = Clock::now();
  work();
  device.synchronize();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double time_calls(const Device& device, const std::function<void()>& calls) {
  if (device.info().backend == Backend::cpu) return time_warm(device, calls);
  const Plan plan = capture(device, calls);
  return time_warm(device, [&plan] { plan.run(); });
}

}  // namespace stoker::cli
