#pragma once

#include <string>

#include "backends/cuda/kernels/staged_arguments.cuh"
#include "backends/cuda/launch.hpp"

namespace stoker::cuda {

/// The launch of the row `wgmma_fixed_packed` for a few tokens, as a chain of calls needs it.
struct StagedMatvec {
  /// Whether the call leaves room for `other_bytes` of shared memory.
  static bool takes(const Call& call, Index other_bytes);
  /// Unless `rows_apart` is 0, a tile takes 8 rows, and the 8 that lie so much further on.
  StagedMatvec(const Call& call, Index other_bytes, Index rows_apart);

  std::string weights;  ///< The type that fetches and decodes them.
  StagedArguments args;
  Grid grid{};
};

}  // namespace stoker::cuda
