// Both sides compile this file.
#pragma once

namespace stoker::cuda {

/// Describes a tensor to Hopper's copy engine. It must stay in the kernel's arguments: pass it on
/// by reference.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

}  // namespace stoker::cuda
