// Tensors to and from other array libraries, without copies.
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "binding.hpp"

namespace stoker::python {
namespace {

using Code = nb::dlpack::dtype_code;
using ForeignArray = nb::ndarray<nb::ro>;

struct DTypeCode {
  DType dtype;
  Code code;

  [[nodiscard]] nb::dlpack::dtype foreign() const {
    return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  }
};

constexpr std::array<DTypeCode, 12> kDTypeCodes = {{
    {DType::f32, Code::Float},
    {DType::f64, Code::Float},
    {DType::f16, Code::Float},
    {DType::bf16, Code::Bfloat},
    {DType::i8, Code::Int},
    {DType::i16, Code::Int},
    {DType::i32, Code::Int},
    {DType::i64, Code::Int},
    {DType::u8, Code::UInt},
    {DType::u32, Code::UInt},
    {DType::f8e4m3, Code::Float8_E4M3FN},
    {DType::boolean, Code::Bool},
}};

DType dtype_of(const ForeignArray& array, nb::handle object) {
  const auto* found = std::ranges::find(kDTypeCodes, array.dtype(), &DTypeCode::foreign);
  if (found == kDTypeCodes.end()) {
    const nb::str name(nb::getattr(object, "dtype", nb::str("of this array")));
    refuse(std::string("Stoker has no counterpart of the dtype ") + name.c_str());
  }
  return found->dtype;
}

const Device& device_of(const ForeignArray& array) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return device_named("cpu");
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return device_named("cuda:" + std::to_string(array.device_id()));
    default:
      throw Error(ErrorCode::no_device, "Stoker has no backend for DLPack's device type " +
                                            std::to_string(array.device_type()));
  }
}

int device_type_of(Backend backend) {
  switch (backend) {
    case Backend::cpu: return nb::device::cpu::value;
    case Backend::cuda: return nb::device::cuda::value;
    case Backend::vulkan: break;
  }
  refuse("a Vulkan tensor cannot be shared through DLPack; move it to the CPU first");
}

Tensor wrap(ForeignArray array, nb::handle object) {
  const Dims shape(std::span(array.shape_ptr(), array.ndim()));
  const Dims strides(std::span(array.stride_ptr(), array.ndim()));
  const auto owner = std::make_shared<ForeignArray>(std::move(array));
  return Tensor::wrap(device_of(*owner), dtype_of(*owner, object), shape,
                      const_cast<void*>(owner->data()), {.strides = strides, .owner = owner});
}

/// nanobind does not say why it could not import an array, but the array does.
[[noreturn]] void explain_refusal(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack__")) refuse("expected a tensor, got " + class_name(object));
  std::string reason = "it gave no DLPack capsule";
  try {
    object.attr("__dlpack__")();
  } catch (const nb::python_error& error) {
    reason = nb::str(error.value()).c_str();
  }
  refuse("cannot share the memory of this " + class_name(object) + ": " + reason);
}

template <class... Access>
nb::object export_as(const Tensor& tensor) {
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const DeviceInfo& device = tensor.device().info();
  const nb::object owner = nb::cast(TensorObject{tensor});
  return nb::ndarray<nb::array_api, Access...>(
             tensor.data(), shape.size(), shape.data(), owner, tensor.strides().begin(),
             std::ranges::find(kDTypeCodes, tensor.dtype(), &DTypeCode::dtype)->foreign(),
             device_type_of(device.backend), device.index)
      .cast(nb::rv_policy::reference);
}

}  // namespace

TensorObject import_tensor(nb::handle object) {
  if (const TensorObject* ours = as_tensor(object)) return *ours;
  if (nb::ndarray<> array; nb::try_cast(object, array, false) && array.is_valid()) {
    return {.tensor = wrap(ForeignArray(array), object)};
  }
  if (ForeignArray array; nb::try_cast(object, array, false) && array.is_valid()) {
    return {.tensor = wrap(array, object), .writable = false};
  }
  explain_refusal(object);
}

nb::object export_tensor(const TensorObject& tensor) {
  // The result of an unfinished capture has an address but no memory. Reading nothing refuses it.
  tensor.tensor.as_strided({0}, {1}).read({});
  return tensor.writable ? export_as<>(tensor.tensor) : export_as<nb::ro>(tensor.tensor);
}

}  // namespace stoker::python
