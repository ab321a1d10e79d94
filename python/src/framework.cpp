#include "framework.hpp"

#include <nanobind/stl/string_view.h>

#include <mutex>
#include <unordered_map>

#include "operator_call.hpp"
#include "stoker/experimental/table.hpp"

namespace stoker::python {
namespace {

/// Takes workspaces from the library's pool, so that the two do not compete for a GPU's memory, and
/// so that the library's CUDA graphs keep theirs.
Allocator allocator_of(const DLPackExchangeAPI& api, DLDevice memory) {
  struct Lent {
    std::mutex mutex;
    std::unordered_map<void*, Managed> blocks;
  };
  const auto lent = std::make_shared<Lent>();
  const auto allocate = [&api, memory, lent](std::size_t bytes) -> void* {
    auto count = static_cast<std::int64_t>(bytes);
    DLTensor prototype{.device = memory, .ndim = 1, .dtype = {kDLUInt, 8, 1}, .shape = &count};
    DLManagedTensorVersioned* made = nullptr;
    api.managed_tensor_allocator(&prototype, &made, nullptr,
                                 [](void*, const char*, const char*) {});
    Managed block(made);
    if (!block) return nullptr;
    void* address = static_cast<std::byte*>(made->dl_tensor.data) + made->dl_tensor.byte_offset;
    const std::scoped_lock lock(lent->mutex);
    lent->blocks.emplace(address, std::move(block));
    return address;
  };
  const auto release = [lent](void* address, std::size_t /*bytes*/) {
    std::unique_lock lock(lent->mutex);
    const auto block = lent->blocks.extract(address);
    lock.unlock();  // Its deleter may wait for the GIL.
  };
  return {allocate, release};
}

nb::object call_within(Framework& framework, std::string_view op, const nb::tuple& inputs,
                       const nb::dict& keywords) {
  const Arguments arguments(inputs, keywords);
  return OperatorCall(experimental::table().find(op), arguments.values.data(), inputs.size(),
                      arguments.keywords.ptr(), &framework)
      .run();
}

void synchronize_within(Framework& framework, nb::handle like) {
  const Device device = framework.borrow(like).tensor.device();
  const nb::gil_scoped_release unlocked;
  device.synchronize();
}

}  // namespace

Framework::Framework(nb::handle host)
    : tensor_type_(host.attr("tensor_type")),
      empty_(host.attr("empty")),
      threads_(host.attr("threads")),
      before_new_stream_(host.attr("before_new_stream")),
      api_(exchange_api(tensor_type_)) {
  if (api_ == nullptr) {
    throw Error(ErrorCode::unsupported, std::string(nb::type_name(tensor_type_).c_str()) +
                                            " is too old: it lacks DLPack's exchange interface");
  }
}

TensorObject Framework::borrow(nb::handle array) {
  if (!nb::isinstance(array, tensor_type_)) refuse("expected a tensor, got " + class_name(array));
  Managed managed = take_unordered(*api_, array);
  const Device& device = handle_for(managed->dl_tensor.device);
  return to_tensor(device, std::move(managed));
}

nb::object Framework::empty(nb::handle like, const experimental::TensorSpec& spec) const {
  return empty_(like, to_tuple(spec.shape), to_string(spec.dtype));
}

const Device& Framework::handle_for(DLDevice memory) {
  const bool on_gpu = memory.device_type == kDLCUDA;
  DeviceOptions options{.threads = on_gpu ? 0 : nb::cast<int>(threads_()),
                        .stream = current_stream(*api_, memory)};
  const std::tuple key(memory.device_id, options.stream, options.threads);
  if (const auto found = handles_.find(key); found != handles_.end()) return found->second;
  if (on_gpu) {
    before_new_stream_();
    options.allocator = allocator_of(*api_, memory);
  }
  return handles_.emplace(key, Device::open(device_of(memory).info().name, options)).first->second;
}

void bind_framework(nb::module_& module) {
  nb::class_<Framework>(module, "Framework")
      .def(nb::init<nb::handle>())
      .def("borrow", &Framework::borrow)
      .def("call", call_within)
      .def("synchronize", synchronize_within);
}

}  // namespace stoker::python
