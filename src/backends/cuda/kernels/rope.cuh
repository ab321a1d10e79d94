#pragma once

#include "backends/cuda/kernels/common.cuh"

namespace stoker::cuda {

/// One element of a pair. The multiply-add is written out, so that every kernel rounds alike.
template <class W>
W turned(W own, W cos, W partner, W sin) {
  return fma(own, cos, partner * sin);
}

}  // namespace stoker::cuda
