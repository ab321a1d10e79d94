// The matrix drivers, as float, quantised and convolution rows share them.
#pragma once

#include <string>

#include "backends/cuda/kernels/product_arguments.cuh"
#include "backends/cuda/launch.hpp"
#include "backends/gpu/tiles.hpp"

namespace stoker::cuda {

/// `columns` names the reader of the right operand, which is 64 wide.
void launch_gemm(const Call& call, const std::string& columns, const GemmArguments& args);

/// The tile for `products` results [m, n] on the call's GPU.
gpu::Tile tile_for(const Call& call, Index m, Index n, Index products);
/// For `tiles` calls of `multiply_tile`, or of `multiply_on_tensor_cores`.
Grid plain_grid(Index tiles);
Grid tensor_core_grid(const gpu::Tile& tile, Index tiles);
Decline needs_mma(const Call& call);

struct MatvecPlan {
  std::string product;           ///< The type that loads and multiplies.
  Index shared_bytes_per_token;  ///< For x.
  bool gathers;           ///< Its loads are byte by byte, so that one group at a time is enough.
  int group_bytes;        ///< What a lane loads at a time, which sets how many it holds.
  int rows = 2;           ///< Of the weight, that share each load of x.
  Index table_bytes = 0;  ///< Of shared memory, beside x.
  /// Of 64 groups of a row, if the weight is packed so that the copy engine can bring them.
  Index copy_bytes = 0;
};

Decline matvec_declines(const Call& call, const MatvecPlan& plan);
void launch_matvec(const Call& call, const MatvecPlan& plan, MatvecArguments args);

/// How a kernel of matvec.cu divides `weights` for `tokens` rows of x at once.
struct MatvecShape {
  MatvecShape(const Call& call, const MatvecPlan& plan, const QuantMatrix& weights, int tokens);

  int rows;   ///< That a warp takes together.
  int steps;  ///< The groups of each that a lane holds.
  Grid grid;
  bool head_start = false;
  int head_start_offset = 0;
};

/// What the rows `matvec` and `matvec_int8` launch.
struct Matvec {
  MatvecPlan plan;
  MatvecArguments args;
};
Matvec float_matvec(const Call& call, bool x_is_staged = false);
Matvec quant_matvec(const Call& call);

}  // namespace stoker::cuda
