#pragma once

#include "stoker/device.hpp"

namespace stoker::experimental {

/// Makes what is queued on the stream `later` from now on wait for what `earlier` holds so far.
/// Both are `cudaStream_t`s of `gpu`. The host does not wait.
void order_streams(const Device& gpu, void* earlier, void* later);

}  // namespace stoker::experimental
