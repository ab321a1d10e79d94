#include "dlpack.hpp"

#include <nanobind/ndarray.h>

#include <unordered_map>

#include "stoker/dlpack.hpp"
#include "stoker/experimental/streams.hpp"
#include "stoker/ops/movement.hpp"

namespace stoker::python {
namespace {

using namespace nb::literals;
using ForeignArray = nb::ndarray<nb::ro>;

// What `stream` may be besides a `cudaStream_t`. The default stream is the one that we work on.
constexpr std::intptr_t kDoNotOrder = -1;
constexpr std::intptr_t kAmbiguousStream = 0;
constexpr std::intptr_t kDefaultStream = 1;

constexpr IntegerPair kCpu = {kDLCPU, 0};
constexpr const char* kCapsuleName = "dltensor_versioned";

bool has_streams(std::int32_t type) { return type == kDLCUDA || type == kDLCUDAManaged; }

/// What nanobind read from a capsule of any version, or from a buffer.
Managed to_managed(const ForeignArray& array, std::uint64_t flags) {
  struct Holder {
    DLManagedTensorVersioned managed;
    ForeignArray array;
  };
  auto* holder = new Holder{.managed = {}, .array = array};
  holder->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = holder,
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Holder*>(self->manager_ctx); },
      .flags = flags,
      .dl_tensor = {.data = const_cast<void*>(array.data()),
                    .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
                    .ndim = static_cast<std::int32_t>(array.ndim()),
                    .dtype = {array.dtype().code, array.dtype().bits, array.dtype().lanes},
                    .shape = const_cast<std::int64_t*>(array.shape_ptr()),
                    .strides = const_cast<std::int64_t*>(array.stride_ptr()),
                    .byte_offset = 0}};
  return Managed(&holder->managed);
}

/// Null if `source` is neither a capsule nor a buffer.
Managed take_by_nanobind(nb::handle source) {
  if (nb::ndarray<> array; nb::try_cast(source, array, false) && array.is_valid()) {
    return to_managed(ForeignArray(array), 0);
  }
  if (ForeignArray array; nb::try_cast(source, array, false) && array.is_valid()) {
    return to_managed(array, DLPACK_FLAG_BITMASK_READ_ONLY);
  }
  return nullptr;
}

Managed take_from_capsule(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return take_by_nanobind(capsule);
  void* managed = PyCapsule_GetPointer(capsule.ptr(), kCapsuleName);
  PyCapsule_SetName(capsule.ptr(), "used_dltensor_versioned");
  return Managed(static_cast<DLManagedTensorVersioned*>(managed));
}

/// Has the producer make our stream wait for its work.
nb::object ask_for_capsule(nb::handle object) {
  const auto type = nb::cast<std::int32_t>(nb::int_(object.attr("__dlpack_device__")()[0]));
  const nb::object stream = has_streams(type) ? nb::cast(kDefaultStream) : nb::none();
  const nb::object ask = object.attr("__dlpack__");
  try {
    return ask("stream"_a = stream,
               "max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return ask("stream"_a = stream);  // It is older than versions.
}

Managed take_through_python(nb::handle object) {
  std::string reason = "it gave no DLPack capsule";
  const bool has_dlpack = nb::hasattr(object, "__dlpack__");
  try {
    if (has_dlpack) {
      if (Managed managed = take_from_capsule(ask_for_capsule(object))) return managed;
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    reason = nb::str(error.value()).c_str();
  }
  // Older NumPy lends read-only memory only as a buffer.
  if (const nb::object buffer = nb::steal(PyMemoryView_FromObject(object.ptr()))) {
    if (Managed managed = take_by_nanobind(buffer)) return managed;
  }
  PyErr_Clear();
  if (!has_dlpack) refuse("expected a tensor, got " + class_name(object));
  refuse("cannot share the memory of this " + class_name(object) + ": " + reason);
}

nb::object capsule_of(const TensorObject& tensor, std::uint64_t flags) {
  // Within a capture the values are not yet there. Reading nothing refuses that.
  tensor.tensor.as_strided({0}, {1}).read({});
  Managed managed(to_dlpack(tensor.tensor));
  managed->flags = flags | (tensor.writable ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY);
  PyObject* capsule = PyCapsule_New(managed.get(), kCapsuleName, [](PyObject* self) {
    // A consumer that takes the tensor renames the capsule.
    if (PyCapsule_IsValid(self, kCapsuleName) == 0) return;
    const nb::error_scope kept;
    CallDeleter{}(static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(self, kCapsuleName)));
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = managed.release();
  return nb::steal(capsule);
}

/// It has the buffer protocol, and gives capsules without a version.
template <class... Access>
nb::object as_nanobind_array(const TensorObject& tensor) {
  const auto array = nb::cast<nb::ndarray<Access...>>(capsule_of(tensor, 0), false);
  return nb::ndarray<nb::array_api, Access...>(array).cast(nb::rv_policy::reference);
}

void order_before(const Tensor& tensor, std::intptr_t stream) {
  if (stream == kDoNotOrder) return;
  if (tensor.device().info().backend != Backend::cuda) {
    throw nb::value_error("only a tensor on CUDA takes a stream");
  }
  if (stream <= kAmbiguousStream) {
    throw nb::value_error("stream must be -1, 1 for the default stream, 2, or a cudaStream_t");
  }
  if (stream == kDefaultStream) return;
  // DLPack's 2 is also CUDA's handle of the thread's own default stream.
  experimental::order_streams(tensor.device(), nullptr, reinterpret_cast<void*>(stream));
}

}  // namespace

const DLPackExchangeAPI* exchange_api(nb::handle type) {
  // It holds on to the types, so that no other can come to lie at one's address.
  static auto& known = *new std::unordered_map<PyObject*, const DLPackExchangeAPI*>;
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const DLPackExchangeAPIHeader* header = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), kName) != 0) {
    header =
        static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  }
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  return known[type.inc_ref().ptr()] = reinterpret_cast<const DLPackExchangeAPI*>(header);
}

Managed take_unordered(const DLPackExchangeAPI& api, nb::handle array) {
  DLManagedTensorVersioned* managed = nullptr;
  if (api.managed_tensor_from_py_object_no_sync(array.ptr(), &managed) != 0) {
    throw nb::python_error();
  }
  return Managed(managed);
}

void* current_stream(const DLPackExchangeAPI& api, DLDevice device) {
  void* stream = nullptr;
  if (has_streams(device.device_type) &&
      api.current_work_stream(device.device_type, device.device_id, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

const Device& device_of(DLDevice memory) {
  if (has_streams(memory.device_type)) {
    return device_named("cuda:" + std::to_string(memory.device_id));
  }
  if (memory.device_type == kDLCPU || memory.device_type == kDLCUDAHost) return device_named("cpu");
  throw Error(ErrorCode::no_device, "Stoker has no backend for DLPack's device type " +
                                        std::to_string(memory.device_type));
}

TensorObject to_tensor(const Device& device, Managed managed) {
  const DLManagedTensorVersioned& kept = *managed;
  Tensor tensor = from_dlpack(device, managed.release());
  return {std::move(tensor), (kept.flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0};
}

TensorObject import_tensor(nb::handle object, void*& side_stream) {
  if (const TensorObject* ours = as_tensor(object)) return *ours;
  Managed managed;
  void* stream = nullptr;
  if (const DLPackExchangeAPI* api = exchange_api(object.type())) {
    try {
      managed = take_unordered(*api, object);
      stream = current_stream(*api, managed->dl_tensor.device);
    } catch (const nb::python_error&) {
      managed.reset();  // `__dlpack__` may do better, or else says why not.
    }
  }
  if (!managed) managed = take_through_python(object);
  // `from_dlpack` refuses another major version, whose device could lie anywhere.
  const bool legible = managed->version.major == DLPACK_MAJOR_VERSION;
  const Device& device = legible ? device_of(managed->dl_tensor.device) : device_named("cpu");
  if (stream != nullptr) {
    experimental::order_streams(device, stream, nullptr);
    side_stream = stream;
  }
  return to_tensor(device, std::move(managed));
}

TensorObject import_tensor(nb::handle object) {
  void* side_stream = nullptr;
  return import_tensor(object, side_stream);
}

IntegerPair dlpack_device(const TensorObject& self) {
  const DeviceInfo& device = self.tensor.device().info();
  if (device.backend == Backend::cpu) return kCpu;
  return {device.backend == Backend::cuda ? kDLCUDA : kDLVulkan, device.index};
}

nb::object to_capsule(const TensorObject& self, std::optional<std::intptr_t> stream,
                      std::optional<IntegerPair> max_version, std::optional<IntegerPair> dl_device,
                      std::optional<bool> copy) {
  const IntegerPair home = dlpack_device(self);
  const IntegerPair target = dl_device.value_or(home);
  if (target != home && target != kCpu) throw nb::buffer_error("dl_device can only be the CPU");
  if (target != home && copy == false) throw nb::buffer_error("only a copy can reach the CPU");
  if (target.first == kDLVulkan) {
    throw nb::buffer_error("a Vulkan tensor cannot be shared; move it to the CPU first");
  }
  const bool copied = target != home || copy == true;
  TensorObject shared = self;
  if (copied) {
    const Device& cpu = device_named("cpu");
    const nb::gil_scoped_release unlocked;
    shared = {target != home ? self.tensor.to(cpu) : stoker::copy(self.tensor)};
  }
  if (stream) order_before(shared.tensor, *stream);
  if (max_version && max_version->first >= DLPACK_MAJOR_VERSION) {
    return capsule_of(shared, copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  }
  if (!shared.writable) throw nb::buffer_error("read-only memory needs a max_version of (1, 0)");
  return as_nanobind_array(shared).attr("__dlpack__")();
}

nb::object to_buffer(const TensorObject& self) {
  return self.writable ? as_nanobind_array(self) : as_nanobind_array<nb::ro>(self);
}

}  // namespace stoker::python
