// The gradient of a convolution's x is the other convolution, of g with the same weight. So each
// row of one forward makes a row of the other's backward.
#pragma once

#include "stoker/experimental/table.hpp"

namespace stoker {

/// `convolve` gives dx, and lends its name, guarantee and efficiency. `parameters` gives dw and
/// dbias. The two get dense operands, and take turns in one workspace. The dtypes are left to the
/// caller.
experimental::Kernel conv_backward_row(const experimental::Table& table,
                                       const experimental::Kernel& convolve,
                                       const experimental::Kernel& parameters);

/// Adds that for each forward row with the backend and the name of `parameters`.
void add_conv_backward_rows(experimental::Table& table, const experimental::Kernel& parameters);

}  // namespace stoker
