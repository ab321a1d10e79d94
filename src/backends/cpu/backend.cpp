#include "backends/cpu/backend.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/device/host.hpp"
#include "backends/cpu/device/memory.hpp"
#include "backends/cpu/device/team.hpp"
#include "backends/cpu/families.hpp"
#include "backends/cpu/matmul/panels.hpp"
#include "backends/cpu/simd/target.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::cpu {
namespace {

using experimental::Call;
using experimental::Kernel;
using experimental::Launch;

/// Of a thread with AVX2.
constexpr double kFlopsPerThread = 100e9;
constexpr double kBytesPerThread = 15e9;

/// Work is done by the time `launch` returns, so there is never anything to wait for.
class CpuDevice final : public experimental::DeviceInterface {
 public:
  CpuDevice(const DeviceInfo& info, const DeviceOptions& options)
      : DeviceInterface(info, options,
                        {kFlopsPerThread * options.threads, kBytesPerThread * options.threads}) {}

  void* allocate(std::size_t bytes) override { return cpu::allocate(bytes); }
  void release(void* address, std::size_t bytes) noexcept override { cpu::release(address, bytes); }

  void upload(void* address, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, static_cast<std::byte*>(address));
  }
  void download(std::span<std::byte> bytes, const void* address) override {
    std::copy_n(static_cast<const std::byte*>(address), bytes.size(), bytes.data());
  }
  void synchronize() override {}

  [[nodiscard]] std::size_t packed_bytes(const Tensor& weight,
                                         std::optional<Format> format) const override {
    if (format == Format::nf4) return byte_count(weight);
    return static_cast<std::size_t>(Panels(weight, format).packed_bytes());
  }
  void pack(const Tensor& weight, std::optional<Format> format, void* address) override {
    if (format == Format::nf4) {
      copy_into(Tensor::wrap(weight.device(), DType::u8, weight.shape(), address), weight);
    } else {
      Panels(weight, format).pack(static_cast<std::byte*>(address), options().threads);
    }
  }

  void launch(const Kernel& kernel, const Call& call) override { kernel.run(call); }

  std::function<void()> lower(std::span<const Launch> launches) override {
    return [launches] {
      const TeamLease lease;
      for (const auto& [kernel, call] : launches) {
        try {
          kernel->run(*call);
        } catch (const Error& error) {
          fail(error.code(), "{}: {}", kernel->op, error.what());
        }
      }
    };
  }
};

}  // namespace

std::vector<DeviceInfo> devices() {
  return {{.name = "cpu",
           .backend = Backend::cpu,
           .description = text("{} ({})", processor_name(), active_target().load()),
           .memory_bytes = physical_memory()}};
}

std::shared_ptr<experimental::DeviceInterface> open(const DeviceInfo& info, DeviceOptions options) {
  require(options.threads >= 0 && options.threads <= kMaxThreads,
          "threads must be from 1 to {}, or 0 for all that are available; got {}", kMaxThreads,
          options.threads);
  require(options.stream == nullptr, "the CPU has no streams");
  if (options.threads == 0) options.threads = std::min(available_threads(), kMaxThreads);
  return std::make_shared<CpuDevice>(info, options);
}

void add_kernels(experimental::Table& table) {
  add_elementwise(table);
  add_movement(table);
  add_indexing(table);
  add_embedding(table);
  add_reductions(table);
  add_norms(table);
  add_norm_backward(table);
  add_routing_backward(table);
  add_training(table);
  add_sampling(table);
  add_quantization(table);
  add_gemm(table);
  add_conv(table);
  add_depthwise(table);
  add_conv_backward(table);
  add_gemv(table);
  add_matmul_libraries(table);
  add_int8_matmul(table);
  add_nf4_matmul(table);
  add_rope(table);
  add_tiled_attention(table);
  add_split_attention(table);
  add_attention_backward(table);
  add_causal_conv(table);
  add_state_space_backward(table);
  add_scans(table);
}

}  // namespace stoker::cpu
