#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "stoker/device.hpp"
#include "stoker/format.hpp"
#include "stoker/tensor.hpp"

namespace stoker::experimental {

struct Call;
struct Kernel;

/// A step of a plan. Its call's inputs and outputs are the memory that it reads and writes.
struct Launch {
  const Kernel* kernel;
  const Call* call;
};

/// Nominal rates. The cost model needs only their ratio, so they are never measured.
struct PeakRates {
  double flops_per_second = 0;  ///< Plain f32 arithmetic.
  double bytes_per_second = 0;
};

/// What a backend provides behind a `Device`. Memory is named by 64-bit device addresses, which
/// only the CPU backend may dereference. Work runs in the order in which it was given, and every
/// function is safe from many threads.
class DeviceInterface {
 public:
  DeviceInterface(DeviceInfo info, DeviceOptions options, PeakRates rates)
      : info_(std::move(info)), options_(std::move(options)), rates_(rates) {}
  DeviceInterface(const DeviceInterface&) = delete;
  DeviceInterface& operator=(const DeviceInterface&) = delete;
  virtual ~DeviceInterface() = default;

  [[nodiscard]] const DeviceInfo& info() const { return info_; }
  /// As opened, with `threads` resolved.
  [[nodiscard]] const DeviceOptions& options() const { return options_; }
  [[nodiscard]] const PeakRates& peak_rates() const { return rates_; }
  [[nodiscard]] bool shares_memory_with(const DeviceInterface& other) const {
    return info_.backend == other.info_.backend && info_.index == other.info_.index;
  }

  /// At least 64-byte aligned, or null if memory has run out. `bytes` is never 0.
  virtual void* allocate(std::size_t bytes) = 0;
  /// The memory is not reused before the work given so far has finished.
  virtual void release(void* address, std::size_t bytes) noexcept = 0;
  /// `bytes` is free on return.
  virtual void upload(void* address, std::span<const std::byte> bytes) = 0;
  /// Waits, as `synchronize` does.
  virtual void download(std::span<std::byte> bytes, const void* address) = 0;
  virtual void synchronize() = 0;

  /// `weight` is a checked matrix with any strides, as `stoker::pack` describes it.
  [[nodiscard]] virtual std::size_t packed_bytes(const Tensor& weight,
                                                 std::optional<Format> format) const = 0;
  virtual void pack(const Tensor& weight, std::optional<Format> format, void* address) = 0;

  virtual void launch(const Kernel& kernel, const Call& call) = 0;
  /// Returns what replays `launches`. They and this device outlive it.
  virtual std::function<void()> lower(std::span<const Launch> launches) = 0;

 private:
  DeviceInfo info_;
  DeviceOptions options_;
  PeakRates rates_;
};

}  // namespace stoker::experimental
