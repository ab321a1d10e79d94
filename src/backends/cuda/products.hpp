// The two matrix drivers, as float and quantised rows share them.
#pragma once

#include <string>

#include "backends/cuda/launch.hpp"

namespace stoker::cuda {

/// `columns` names the reader of the right operand.
void launch_gemm(const Call& call, const std::string& columns, const GemmArguments& args);

struct MatvecPlan {
  std::string product;           ///< The type that loads and multiplies.
  Index shared_bytes_per_token;  ///< For x.
  bool gathers;     ///< Its loads are byte by byte, so that one group at a time is enough.
  int group_bytes;  ///< What a lane loads at a time, which sets how many it holds.
  int rows = 2;     ///< Of the weight, that share each load of x.
};

Decline matvec_declines(const MatvecPlan& plan);
void launch_matvec(const Call& call, const MatvecPlan& plan, MatvecArguments args);

}  // namespace stoker::cuda
