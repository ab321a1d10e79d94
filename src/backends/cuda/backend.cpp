#include "backends/cuda/backend.hpp"

#include <array>
#include <cstdint>
#include <utility>

#include "backends/cuda/compiler.hpp"
#include "backends/cuda/device.hpp"
#include "backends/cuda/families.hpp"
#include "core/fail.hpp"

namespace stoker::cuda {
namespace {

constexpr int kOldestArchitecture = 75;
constexpr std::uintptr_t kStreamPerThread = 2;

DeviceInfo describe(int index) {
  int device = 0;
  std::array<char, 256> name{};
  DeviceInfo info{.name = text("cuda:{}", index), .backend = Backend::cuda, .index = index};
  check(driver().device_get(&device, index), "finding a GPU");
  check(driver().device_name(name.data(), name.size(), device), "describing a GPU");
  check(driver().device_memory(&info.memory_bytes, device), "describing a GPU");
  const int architecture = architecture_of(index);
  info.description =
      text("{}, compute capability {}.{}", name.data(), architecture / 10, architecture % 10);
  if (architecture < kOldestArchitecture) {
    info.why_absent = text("{}; 7.5 or newer is needed", info.description);
  }
  return info;
}

}  // namespace

std::vector<DeviceInfo> devices() {
  try {
    int count = 0;
    check(driver().device_count(&count), "counting GPUs");
    if (count == 0) fail(ErrorCode::no_device, "the NVIDIA driver reports no GPU");
    expect_compiler();
    std::vector<DeviceInfo> found;
    found.reserve(count);
    for (int index = 0; index < count; ++index) found.push_back(describe(index));
    return found;
  } catch (const Error& error) {
    return {{.name = "cuda", .backend = Backend::cuda, .why_absent = error.what()}};
  }
}

std::shared_ptr<experimental::DeviceInterface> open(const DeviceInfo& info, DeviceOptions options) {
  // A handle's counters and freed blocks are safe only because one stream orders all their uses.
  require(reinterpret_cast<std::uintptr_t>(options.stream) != kStreamPerThread,
          "cudaStreamPerThread is a different stream in each thread; give one from "
          "cudaStreamCreate");
  options.threads = 1;
  return std::make_shared<CudaDevice>(info, std::move(options));
}

void add_kernels(experimental::Table& table) {
  for (const auto add :
       {add_elementwise_rows, add_movement_rows, add_sweep_rows, add_training_rows, add_rope_rows,
        add_lookup_rows, add_matmul_rows, add_conv_rows, add_conv_scan_backward_rows,
        add_quant_matmul_rows, add_staged_matmul_rows, add_attention_rows,
        add_attention_backward_rows, add_sampling_rows, add_state_space_rows}) {
    add(table);
  }
}

}  // namespace stoker::cuda
