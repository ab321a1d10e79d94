// What a chain needs of the row `wgmma_fixed_packed`, to launch its product with more around it.
#pragma once

#include <string>

#include "backends/cuda/kernels/staged_arguments.cuh"
#include "backends/cuda/launch.hpp"

namespace stoker::cuda {

/// A launch of matvec_mma.cu.
struct WarpMatvec {
  static bool takes(const Call& call);
  /// With `apart` above 0, the second half of each tile begins that many rows after its first.
  static WarpMatvec of(const Call& call, Index apart);

  StagedArguments args;
  std::string weights;  ///< The type that fetches and decodes them.
  Grid grid;
};

}  // namespace stoker::cuda
