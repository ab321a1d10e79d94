// Moving values between the host and devices, and into packed form.
#include <vector>

#include "core/dtypes.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"
#include "ops/quant.hpp"
#include "runtime/recording.hpp"
#include "runtime/tape/hooks.hpp"
#include "stoker/experimental/device_interface.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker {
namespace {

using detail::Storage;
using detail::TensorAccess;

void check_transfer(const Tensor& tensor, std::size_t bytes) {
  Recording::forbid("a copy to or from the host");
  expect_memory(tensor);
  require(!experimental::packing_of(tensor), "a packed weight cannot be copied");
  require(bytes == byte_count(tensor), "{} {} takes {} bytes, got {}", tensor.dtype(),
          tensor.shape(), byte_count(tensor), bytes);
}

}  // namespace

void Tensor::write(std::span<const std::byte> bytes) const {
  check_transfer(*this, bytes.size());
  if (bytes.empty()) return;
  if (dense_) {
    tape::observe({.outputs = {this, 1}}, false,
                  [&] { device().implementation().upload(data(), bytes); });
  } else {
    copy_into(*this, from_host(device(), dtype_, shape_, bytes));
  }
}

void Tensor::read(std::span<std::byte> bytes) const {
  check_transfer(*this, bytes.size());
  if (bytes.empty()) return;
  const Tensor dense = dense_ ? *this : copy(*this);
  device().implementation().download(bytes, dense.data());
}

Tensor Tensor::to(const Device& target) const {
  const experimental::DeviceInterface& source = device().implementation();
  if (&source == &target.implementation()) return *this;
  expect_memory(*this);
  if (source.shares_memory_with(target.implementation())) {
    return TensorAccess::rebased(*this, Storage::alias(storage_, target));
  }
  const std::size_t bytes = byte_count(*this);
  check_transfer(*this, bytes);
  if (source.info().backend == Backend::cpu) {
    const Tensor dense = dense_ ? *this : copy(*this);
    return from_host(target, dtype_, shape_, {static_cast<const std::byte*>(dense.data()), bytes});
  }
  const bool to_host = target.info().backend == Backend::cpu;
  const Tensor host = empty(to_host ? target : Device::open("cpu"), dtype_, shape_);
  read({static_cast<std::byte*>(host.data()), bytes});
  return host.to(target);
}

PackedWeight pack(const Tensor& weight, std::optional<Format> format) try {
  Recording::forbid("packing");
  expect_memory(weight);
  require(!experimental::packing_of(weight), "the weight is already packed");
  require(weight.rank() == 2, "the weight must be a matrix, got {}", weight.shape());
  require(format || is_float(weight.dtype()), "a weight without a format must be a float, got {}",
          weight.dtype());
  if (format) ops::decoded_width(weight, *format);

  experimental::DeviceInterface& device = weight.device().implementation();
  const auto storage = Storage::make(weight.device(), device.packed_bytes(weight, format));
  storage->packing = experimental::Packing{format};
  if (weight.numel() > 0) device.pack(weight, format, storage->base);
  return TensorAccess::packed(TensorAccess::view(storage, weight.dtype(), weight.shape(),
                                                 dense_strides(weight.shape()), 0));
} catch (const Error& error) {
  fail(error.code(), "pack: {}", error.what());
}

}  // namespace stoker
