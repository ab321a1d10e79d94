// Tensors that stand in for others, with their dtype, shape and strides.
#pragma once

#include "stoker/experimental/tuning.hpp"

namespace stoker::experimental {

Outline outline_of(const Tensor& tensor);

/// With unspecified values. It can be a packed weight only in a recording.
Tensor unfilled(const Outline& outline, const Device& device);
/// Random floats, or else zeros, which are safe as indices.
Tensor filled(const Outline& outline, const Device& device);

}  // namespace stoker::experimental
