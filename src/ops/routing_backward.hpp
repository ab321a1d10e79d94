#pragma once

#include "ops/padded_axis.hpp"
#include "ops/reduce.hpp"
#include "stoker/experimental/call.hpp"
#include "stoker/ops/backward.hpp"

namespace stoker::ops {

/// Of a call of pad_backward whose g is dense.
PaddedAxes padded_axes(const experimental::Call& call);

/// Of a call of amax_to_shape_backward: the axes of x along which g is broadcast.
AxisSet shared_axes(const experimental::Call& call);

}  // namespace stoker::ops
