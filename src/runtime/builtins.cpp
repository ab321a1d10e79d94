// The one place that knows every backend and every operator family.
#include <algorithm>
#include <array>
#include <charconv>

#include "backends/cpu/backend.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/vulkan/backend.hpp"
#include "core/names.hpp"
#include "ops/records.hpp"
#include "runtime/combining.hpp"
#include "runtime/gradients/rules.hpp"

namespace stoker {
namespace {

struct BackendEntry {
  Backend backend;
  decltype(&cpu::devices) devices;
  decltype(&cpu::open) open;
  decltype(&cpu::add_kernels) add_kernels;
  std::span<const Combiner> (*combiners)() = nullptr;
};

/// In the order that "auto" prefers them.
constexpr std::array kBackends{
    BackendEntry{Backend::cuda, cuda::devices, cuda::open, cuda::add_kernels, cuda::combiners},
    BackendEntry{Backend::vulkan, vulkan::devices, vulkan::open, vulkan::add_kernels,
                 vulkan::combiners},
    BackendEntry{Backend::cpu, cpu::devices, cpu::open, cpu::add_kernels},
};

// clang-format off
constexpr std::array kFamilies{
    ops::elementwise_operators,
    ops::cast_operators,
    ops::movement_operators,
    ops::indexing_operators,
    ops::cache_write_operators,
    ops::embedding_operators,
    ops::reduce_operators, ops::norm_operators,
    ops::norm_backward_operators, ops::routing_backward_operators,
    ops::loss_operators, ops::optimizer_operators,
    ops::matmul_operators,
    ops::conv_operators, ops::conv_backward_operators,
    ops::quant_operators, ops::quant_matmul_operators,
    ops::rope_operators,
    ops::attention_operators,
    ops::sampling_operators,
    ops::state_space_operators, ops::state_space_backward_operators,
};
// clang-format on

DeviceInfo best_device() {
  for (const BackendEntry& entry : kBackends) {
    for (DeviceInfo& info : entry.devices()) {
      if (info.why_absent.empty() && !info.software) return info;
    }
  }
  fail(ErrorCode::no_device, "no device is present");
}

DeviceInfo named_device(std::string_view name) {
  const std::size_t colon = name.find(':');
  const auto* entry = std::ranges::find(kBackends, name.substr(0, colon),
                                        [](const BackendEntry& e) { return to_string(e.backend); });
  int index = 0;
  bool understood = entry != kBackends.end();
  if (colon != std::string_view::npos) {
    const auto [end, error] = std::from_chars(name.begin() + colon + 1, name.end(), index);
    understood = understood && error == std::errc{} && end == name.end();
  }
  require(understood, "unknown device '{}'; expected cpu, cuda, cuda:N, vulkan, vulkan:N or auto",
          name);

  const std::vector<DeviceInfo> found = entry->devices();
  const auto chosen = std::ranges::find(found, index, &DeviceInfo::index);
  const DeviceInfo& info = chosen != found.end() ? *chosen : found.front();
  if (!info.why_absent.empty()) {
    fail(ErrorCode::no_device, "the device {} is absent: {}", name, info.why_absent);
  }
  if (chosen == found.end()) {
    fail(ErrorCode::no_device, "there is no device {}; found {} of that kind", name, found.size());
  }
  return info;
}

Device open_device(const DeviceInfo& info, const DeviceOptions& options) {
  require(options.threads >= 0, "threads must not be negative, got {}", options.threads);
  require(info.backend == Backend::cuda || options.stream == nullptr, "{} takes no stream",
          info.name);
  require(!options.allocator.allocate == !options.allocator.release,
          "an allocator needs both `allocate` and `release`");
  return Device(
      std::ranges::find(kBackends, info.backend, &BackendEntry::backend)->open(info, options));
}

}  // namespace

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (const BackendEntry& entry : kBackends) {
    std::ranges::move(entry.devices(), std::back_inserter(all));
  }
  std::ranges::stable_sort(all, {}, &DeviceInfo::backend);
  return all;
}

Device Device::open(std::string_view name, const DeviceOptions& options) {
  return open_device(name == "auto" ? best_device() : named_device(name), options);
}

Device Device::with_stream(void* stream) const {
  DeviceOptions options = implementation_->options();
  options.stream = stream;
  return open_device(info(), options);
}

std::span<const Combiner> combiners_of(Backend backend) {
  const BackendEntry& entry = *std::ranges::find(kBackends, backend, &BackendEntry::backend);
  return entry.combiners ? entry.combiners() : std::span<const Combiner>();
}

experimental::Table& experimental::table() {
  // Never destroyed: other threads and static destructors may still make calls at exit.
  static Table& instance = *[] {
    auto built = std::make_unique<Table>();
    for (const auto family : kFamilies) {
      for (Operator& op : family()) built->add(gradients::with_rule(std::move(op)));
    }
    for (const BackendEntry& entry : kBackends) entry.add_kernels(*built);
    return built.release();
  }();
  return instance;
}

}  // namespace stoker
