#pragma once

#include "backends/cuda/gpu.hpp"
#include "dispatch/device_clock.hpp"
#include "stoker/experimental/call.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker::cuda {

/// A GPU and one of its streams.
class CudaDevice final : public experimental::DeviceInterface, public DeviceClock {
 public:
  static constexpr Index kCounters = 1024;

  CudaDevice(const DeviceInfo& info, DeviceOptions options);
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override;

  void* allocate(std::size_t bytes) override;
  void release(void* address, std::size_t bytes) noexcept override;
  void upload(void* address, std::span<const std::byte> bytes) override;
  void download(std::span<std::byte> bytes, const void* address) override;
  void synchronize() override;
  [[nodiscard]] std::size_t packed_bytes(const Tensor& weight,
                                         std::optional<Format> format) const override;
  void pack(const Tensor& weight, std::optional<Format> format, void* address) override;
  void launch(const experimental::Kernel& kernel, const experimental::Call& call) override;
  std::function<void()> lower(std::span<const experimental::Launch> launches) override;
  std::optional<double> time(const experimental::Launch& launch) override;

  [[nodiscard]] Gpu& gpu() const { return gpu_; }
  [[nodiscard]] Handle stream() const { return options().stream; }
  [[nodiscard]] Fault* fault() const { return fault_; }
  /// Zeros in device memory, with which a kernel's blocks count themselves. It leaves them zero.
  [[nodiscard]] unsigned* counters() const { return counters_; }

 private:
  /// Gives what replays all that `record` puts on its stream.
  std::function<void()> graph_of(const std::function<void(Handle stream)>& record);

  Gpu& gpu_;
  Fault* fault_ = nullptr;
  unsigned* counters_ = nullptr;
};

inline CudaDevice& device_of(const experimental::Call& call) {
  return static_cast<CudaDevice&>(*call.device);
}

}  // namespace stoker::cuda
