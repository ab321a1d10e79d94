// Tensors to and from other libraries, without copies. DLPack's own header is not needed here.
#pragma once

#include "stoker/tensor.hpp"

struct DLManagedTensorVersioned;

namespace stoker {

/// A view of `managed`, whose memory must be that of `device`. Its deleter is called when the last
/// view goes, or at once if it is refused. The caller orders the producer's work before the
/// device's, and does not write to memory that is marked read-only.
Tensor from_dlpack(const Device& device, DLManagedTensorVersioned* managed);

/// A view that keeps `tensor` alive until its deleter is called. Work that is queued on the
/// device's stream may still be writing to it. Vulkan's memory cannot be shared.
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);

}  // namespace stoker
