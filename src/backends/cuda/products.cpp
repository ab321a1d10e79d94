#include "backends/cuda/products.hpp"

#include <algorithm>

namespace stoker::cuda {
namespace {

constexpr Index kMaxLayers = 65535;
/// Of shared memory, which a chain's norm may take.
constexpr Index kMostStaticBytes = 48 << 10;

Index shared_bytes(const MatvecPlan& plan, int tokens) {
  return plan.table_bytes + tokens * plan.shared_bytes_per_token;
}

bool fits(const Call& call, const MatvecPlan& plan, int tokens) {
  return shared_bytes(plan, tokens) <= device_of(call).gpu().shared_bytes();
}

}  // namespace

void launch_gemm(const Call& call, const std::string& columns, const GemmArguments& args) {
  launch(call,
         program("gemm.cu", "gemm", call.input(0).dtype(), 64, columns, call.output().dtype(),
                 "NoEpilogue"),
         plain_grid(args.products * gpu::Tile().count(args.m, args.n)), args);
}

gpu::Tile tile_for(const Call& call, Index m, Index n, Index products) {
  return gpu::Tile::choose(call, m, n, products, device_of(call).gpu().multiprocessors() * 7 / 5);
}

Grid plain_grid(Index tiles) { return {.blocks = tiles, .threads = 256, .resident = 2}; }

Grid tensor_core_grid(const gpu::Tile& tile, Index tiles) {
  const std::size_t stage_bytes =
      2 * kMmaDepth * static_cast<std::size_t>(tile.rows + tile.columns);
  return {.blocks = tiles, .threads = 128, .shared_bytes = kMmaStages * stage_bytes, .resident = 2};
}

Decline needs_mma(const Call& call) {
  return device_of(call).gpu().architecture() >= 80 ? nullptr : "it needs compute capability 8.0";
}

Decline matvec_declines(const Call& call, const MatvecPlan& plan) {
  return fits(call, plan, 1) ? nullptr : "a row of x overflows shared memory";
}

// One block of 512 threads a multiprocessor, with 8 loads a lane in flight, beat seven other shapes
// on an H200. More blocks would each have to round x again.
MatvecShape::MatvecShape(const Call& call, const MatvecPlan& plan, const QuantMatrix& weights,
                         int tokens)
    : rows(plan.gathers ? 1 : plan.rows),
      steps(plan.gathers                   ? 1
            : rows * plan.group_bytes > 40 ? 2
                                           : 4),
      grid{.blocks = std::min<Index>(ceil_div(weights.rows, rows),
                                     device_of(call).gpu().multiprocessors()),
           .threads = kMatvecThreads,
           .shared_bytes = static_cast<std::size_t>(shared_bytes(plan, tokens))} {
  const Gpu& gpu = device_of(call).gpu();
  const Index offset = round_up(shared_bytes(plan, tokens), 128);
  const Index end = offset + plan.copy_bytes * steps / 2 * rows * (kMatvecThreads / 32);
  head_start = tokens == 1 && plan.copy_bytes > 0 && gpu.architecture() >= 90 &&
               end + kMostStaticBytes <= gpu.shared_bytes();
  if (!head_start) return;
  // A weight with no second stretch takes the room too: successive products then divide shared
  // memory from the cache alike, which saves 2% of a decode.
  head_start_offset = static_cast<int>(offset);
  grid.shared_bytes = end;
  grid.spares_cache = true;
}

void launch_matvec(const Call& call, const MatvecPlan& plan, MatvecArguments args) {
  const Tensor& x = call.input(0);
  const Tensor& out = call.output();
  int together = args.tokens > 2 ? 4 : static_cast<int>(args.tokens);
  while (!fits(call, plan, together)) together /= 2;

  auto [rows, steps, grid, head_start, offset] = MatvecShape(call, plan, args.weights, together);
  // Rather than leave half of the warps idle, each takes one row and holds more of it.
  if (together == 1 && !head_start && rows == 2 &&
      args.weights.rows <= grid.blocks * grid.threads / 32) {
    rows = 1;
    if (args.weights.groups > Index{32} * steps) steps *= 2;
  }
  const Program kernel =
      program("matvec.cu", "matvec", plan.product, out.dtype(), together, rows, steps, head_start);
  args.head_start_offset = offset;

  const Index all_tokens = args.tokens;
  for (Index first = 0; first < all_tokens; first += kMaxLayers * together) {
    args.x = static_cast<std::byte*>(x.data()) + first * x.shape()[-1] * size_of(x.dtype());
    args.out = static_cast<std::byte*>(out.data()) + first * out.shape()[-1] * size_of(out.dtype());
    args.tokens = std::min(all_tokens - first, kMaxLayers * together);
    grid.layers = static_cast<int>(ceil_div(args.tokens, together));
    launch(call, kernel, grid, args);
  }
}

}  // namespace stoker::cuda
