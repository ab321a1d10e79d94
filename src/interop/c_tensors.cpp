// The C interface: tensors.
#include <dlpack/dlpack.h>

#include "core/layout.hpp"
#include "interop/c_boundary.hpp"
#include "stoker/dlpack.hpp"
#include "stoker/experimental/call.hpp"

using namespace stoker;
using namespace stoker::c;

namespace {

Dims dims_at(const int64_t* values, size_t rank) {
  require(rank <= kMaxRank, "a tensor has at most {} axes, got {}", kMaxRank, rank);
  return Dims(array_at(values, rank, "shape"));
}

Dims strides_at(const int64_t* values, const Dims& shape) {
  element_count(shape);  // Refuses extents whose strides would overflow.
  return values ? dims_at(values, shape.size()) : dense_strides(shape);
}

const Tensor& plain(const stoker_tensor* handle) {
  const Tensor& tensor = present(handle, "tensor")->tensor;
  require(!experimental::packing_of(tensor), "a packed weight can only be an operator's input");
  return tensor;
}

}  // namespace

stoker_status stoker_tensor_empty(const stoker_device* device, const char* dtype, size_t rank,
                                  const int64_t* shape, stoker_tensor** tensor) {
  return hand_out(tensor, [&] {
    return Tensor::empty(present(device, "device")->device, parse_dtype(present(dtype, "dtype")),
                         dims_at(shape, rank));
  });
}

stoker_status stoker_tensor_wrap(const stoker_device* device, const char* dtype, size_t rank,
                                 const int64_t* shape, const int64_t* strides, void* data,
                                 stoker_tensor** tensor) {
  return hand_out(tensor, [&] {
    const Dims extents = dims_at(shape, rank);
    return Tensor::wrap(present(device, "device")->device, parse_dtype(present(dtype, "dtype")),
                        extents, data, {.strides = strides_at(strides, extents)});
  });
}

stoker_status stoker_tensor_from_dlpack(const stoker_device* device,
                                        DLManagedTensorVersioned* managed, stoker_tensor** tensor) {
  DLManagedTensorVersioned* untaken = managed;
  const stoker_status status = hand_out(tensor, [&] {
    const Device& home = present(device, "device")->device;
    const Tensor view = from_dlpack(home, std::exchange(untaken, nullptr));
    return stoker_tensor{view, (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0};
  });
  if (untaken != nullptr && untaken->deleter != nullptr) untaken->deleter(untaken);
  return status;
}

stoker_status stoker_tensor_to_dlpack(const stoker_tensor* tensor,
                                      DLManagedTensorVersioned** managed) {
  return guarded([&] {
    *present(managed, "the place for the result") = nullptr;
    *managed = to_dlpack(plain(tensor));
    if (!tensor->writable) (*managed)->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
  });
}

stoker_status stoker_tensor_view(const stoker_tensor* tensor, size_t rank, const int64_t* shape,
                                 const int64_t* strides, int64_t offset, stoker_tensor** view) {
  return hand_out(view, [&] {
    const Dims extents = dims_at(shape, rank);
    return stoker_tensor{plain(tensor).as_strided(extents, strides_at(strides, extents), offset),
                         tensor->writable};
  });
}

stoker_status stoker_tensor_to(const stoker_tensor* tensor, const stoker_device* device,
                               stoker_tensor** moved) {
  return hand_out(moved, [&] {
    const Tensor& source = present(tensor, "tensor")->tensor;
    const Device& target = present(device, "device")->device;
    const bool copied = target.info().name != source.device().info().name;
    return stoker_tensor{source.to(target), tensor->writable || copied};
  });
}

stoker_status stoker_tensor_pack(const stoker_tensor* weight, const char* format,
                                 stoker_tensor** packed) {
  return hand_out(packed, [&]() -> Tensor {
    const auto encoding = format ? std::optional(parse_format(format)) : std::nullopt;
    return experimental::as_operand(pack(present(weight, "weight")->tensor, encoding));
  });
}

stoker_status stoker_tensor_describe(const stoker_tensor* tensor, stoker_tensor_info* info) {
  return guarded([&] {
    const Tensor& subject = present(tensor, "tensor")->tensor;
    write_struct(info, {.device = subject.device().info().name.c_str(),
                        // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a literal
                        .dtype = to_string(subject.dtype()).data(),
                        .rank = static_cast<size_t>(subject.rank()),
                        .shape = subject.shape().begin(),
                        .strides = subject.strides().begin(),
                        .data = subject.data()});
  });
}

stoker_status stoker_tensor_write(const stoker_tensor* tensor, const void* host, size_t bytes) {
  return guarded([&] {
    require(present(tensor, "tensor")->writable, "the tensor's memory is read-only");
    tensor->tensor.write(array_at(static_cast<const std::byte*>(host), bytes, "host"));
  });
}

stoker_status stoker_tensor_read(const stoker_tensor* tensor, void* host, size_t bytes) {
  return guarded(
      [&] { plain(tensor).read(array_at(static_cast<std::byte*>(host), bytes, "host")); });
}

void stoker_tensor_release(stoker_tensor* tensor) { delete tensor; }
