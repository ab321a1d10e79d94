// Tensors to and from other array libraries, without copies.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <optional>
#include <utility>

#include "binding.hpp"

namespace stoker::python {

struct CallDeleter {
  void operator()(DLManagedTensorVersioned* managed) const {
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
};
using Managed = std::unique_ptr<DLManagedTensorVersioned, CallDeleter>;

/// DLPack's C functions for arrays of `type`, which spare a call into Python. Null if it has none.
const DLPackExchangeAPI* exchange_api(nb::handle type);
/// Both raise what the library raises.
Managed take_unordered(const DLPackExchangeAPI& api, nb::handle array);
void* current_stream(const DLPackExchangeAPI& api, DLDevice device);

const Device& device_of(DLDevice memory);
TensorObject to_tensor(const Device& device, Managed managed);

/// `import_tensor`, which also gives the CUDA stream that the array's library is working on, if it
/// tells and that is not the default one.
TensorObject import_tensor(nb::handle object, void*& side_stream);

/// The arguments of `__dlpack__`.
using IntegerPair = std::pair<std::int32_t, std::int32_t>;
nb::object to_capsule(const TensorObject& self, std::optional<std::intptr_t> stream,
                      std::optional<IntegerPair> max_version, std::optional<IntegerPair> dl_device,
                      std::optional<bool> copy);
IntegerPair dlpack_device(const TensorObject& self);

/// A view of a CPU tensor with the buffer protocol.
nb::object to_buffer(const TensorObject& self);

}  // namespace stoker::python
