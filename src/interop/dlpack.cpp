#include "stoker/dlpack.hpp"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <memory>

#include "core/fail.hpp"
#include "core/storage.hpp"
#include "runtime/recording.hpp"

namespace stoker {
namespace {

struct DTypeCode {
  DType dtype;
  DLDataTypeCode code;
};

constexpr auto kDTypeCodes = std::to_array<DTypeCode>({
    {DType::f32, kDLFloat},
    {DType::f64, kDLFloat},
    {DType::f16, kDLFloat},
    {DType::bf16, kDLBfloat},
    {DType::i8, kDLInt},
    {DType::i16, kDLInt},
    {DType::i32, kDLInt},
    {DType::i64, kDLInt},
    {DType::u8, kDLUInt},
    {DType::u32, kDLUInt},
    {DType::f8e4m3, kDLFloat8_e4m3fn},
    {DType::boolean, kDLBool},
});

/// The newest that defines a value which we give: DLPack 1.1 brought f8e4m3.
constexpr DLPackVersion kVersion = {1, 1};

std::string name_of(DLDataType type) {
  constexpr auto kKinds = std::to_array<std::string_view>(
      {"int", "uint", "float", "handle", "bfloat", "complex", "bool"});
  const std::string element = type.code < kKinds.size()
                                  ? text("{}{}", kKinds.at(type.code), type.bits)
                                  : text("number {} of {} bits", type.code, type.bits);
  return type.lanes == 1 ? element : text("{}x{}", element, type.lanes);
}

DType dtype_of(DLDataType type) {
  for (const auto [dtype, code] : kDTypeCodes) {
    if (type.code == code && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  fail(ErrorCode::invalid_argument, "Stoker has no counterpart of the dtype {}", name_of(type));
}

/// Managed memory belongs to no one GPU, and so always has the index 0.
bool reaches(const DeviceInfo& device, DLDevice memory) {
  switch (memory.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return device.backend == Backend::cpu;
    case kDLCUDA: return device.backend == Backend::cuda && device.index == memory.device_id;
    case kDLCUDAManaged: return device.backend == Backend::cuda;
    default: return false;
  }
}

struct Export {
  DLManagedTensorVersioned managed;
  Tensor tensor;
};

}  // namespace

Tensor from_dlpack(const Device& device, DLManagedTensorVersioned* managed) {
  require(managed != nullptr, "the DLPack tensor is null");
  WrapOptions options{.owner = std::shared_ptr<void>(managed, [](DLManagedTensorVersioned* self) {
                        if (self->deleter != nullptr) self->deleter(self);
                      })};
  // Under another major version, no field but the deleter may be read.
  require(managed->version.major == kVersion.major, "expected a tensor of DLPack {}, got {}.{}",
          kVersion.major, managed->version.major, managed->version.minor);
  const DLTensor& foreign = managed->dl_tensor;
  require(reaches(device.info(), foreign.device),
          "{} cannot use memory of DLPack's device type {}, number {}", device.info().name,
          static_cast<int>(foreign.device.device_type), foreign.device.device_id);
  require(foreign.ndim >= 0 && foreign.ndim <= kMaxRank, "a tensor has at most {} axes, got {}",
          kMaxRank, foreign.ndim);
  require(foreign.ndim == 0 || foreign.shape != nullptr, "the DLPack tensor has no shape");
  const auto rank = static_cast<std::size_t>(foreign.ndim);
  // Before DLPack 1.2, a dense tensor may have no strides.
  if (foreign.strides != nullptr) options.strides.emplace(std::span(foreign.strides, rank));
  void* first =
      foreign.data ? static_cast<std::byte*>(foreign.data) + foreign.byte_offset : nullptr;
  return Tensor::wrap(device, dtype_of(foreign.dtype), Dims(std::span(foreign.shape, rank)), first,
                      options);
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  expect_memory(tensor);
  require(!experimental::packing_of(tensor), "a packed weight cannot be shared through DLPack");
  const DeviceInfo& device = tensor.device().info();
  require(device.backend != Backend::vulkan,
          "a Vulkan tensor cannot be shared through DLPack; move it to the CPU first");
  const auto code = std::ranges::find(kDTypeCodes, tensor.dtype(), &DTypeCode::dtype)->code;
  auto* made = new Export{.managed = {}, .tensor = tensor};
  made->managed = {
      .version = kVersion,
      .manager_ctx = made,
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Export*>(self->manager_ctx); },
      .flags = 0,
      .dl_tensor = {.data = tensor.numel() > 0 ? tensor.data() : nullptr,
                    .device = {device.backend == Backend::cuda ? kDLCUDA : kDLCPU, device.index},
                    .ndim = tensor.rank(),
                    .dtype = {static_cast<std::uint8_t>(code),
                              static_cast<std::uint8_t>(8 * size_of(tensor.dtype())), 1},
                    .shape = const_cast<std::int64_t*>(made->tensor.shape().begin()),
                    .strides = const_cast<std::int64_t*>(made->tensor.strides().begin()),
                    .byte_offset = 0}};
  return &made->managed;
}

}  // namespace stoker
