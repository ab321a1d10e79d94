#pragma once

#include "stoker/tensor.hpp"

namespace stoker {

/// What kernels see in place of an optional input that was not given.
inline const Tensor& left_out() {
  static const Tensor undefined;
  return undefined;
}

}  // namespace stoker
