// The gradient of a convolution's x is the other convolution, of g with the same weight. So each
// row of one forward makes a row of the other's backward.
#pragma once

#include "stoker/experimental/table.hpp"

namespace stoker {

/// `parameters` gives dw and dbias from dense operands. Each forward row with its backend and name
/// then gives dx, and lends its guarantee and efficiency. The two take turns in one workspace.
void add_conv_backward_rows(experimental::Table& table, const experimental::Kernel& parameters);

}  // namespace stoker
