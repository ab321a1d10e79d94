// conv2d through cuDNN 9, which is optional.
#pragma once

#include "stoker/experimental/table.hpp"

namespace stoker::cuda {

void add_cudnn_rows(experimental::Table& table);

}  // namespace stoker::cuda
