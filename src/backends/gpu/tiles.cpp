#include "backends/gpu/tiles.hpp"

#include <algorithm>
#include <cstdlib>
#include <span>

#include "backends/gpu/operands.hpp"
#include "core/layout.hpp"

namespace stoker::gpu {
namespace {

using ops::ProductBatch;

bool batch_aligned(const ProductBatch& batch, std::int64_t ProductBatch::Axis::* stride, int run) {
  return std::ranges::all_of(batch.axes, [&](const auto& axis) { return axis.*stride % run == 0; });
}

Runs runs_of(std::int64_t depth, std::int64_t depth_stride, std::int64_t width,
             std::int64_t width_stride) {
  if (depth_stride == 1 && depth % 8 == 0 && width_stride % 8 == 0) return Runs::along_depth;
  if (width_stride == 1 && width % 8 == 0 && depth_stride % 8 == 0) return Runs::across_depth;
  return Runs::none;
}

ConvRuns::Copy copy_of(const Tensor& source, std::int64_t groups, std::int64_t blocks,
                       std::int64_t items, const std::array<std::int64_t, 5>& strides,
                       std::int64_t offset) {
  const std::array extents{groups, blocks, items, source.shape()[2], source.shape()[3]};
  return {source, extents, strides, offset, element_count(Dims(extents))};
}

std::array<std::int64_t, 5> image_strides(const ops::ConvCall& conv) {
  const Dims& own = conv.x.strides();
  return {conv.in_channels * own[1], own[1], own[0], own[2], own[3]};
}

std::array<std::int64_t, 5> kernel_strides(const ops::ConvCall& conv) {
  std::array strides = conv.weight_strides();
  std::swap(strides[1], strides[2]);
  return strides;
}

}  // namespace

Tile Tile::choose(std::int64_t m, std::int64_t n, std::int64_t products, std::int64_t enough) {
  for (const Tile tile : {Tile{128, 128}, Tile{64, 128}}) {
    const bool wasteful = round_up(m, tile.rows) * 4 > round_up(m, 64) * 5 || n <= 64;
    if (!wasteful && products * tile.count(m, n) >= enough) return tile;
  }
  return {};
}

Tile Tile::choose(const experimental::Call& call, std::int64_t m, std::int64_t n,
                  std::int64_t products, std::int64_t enough) {
  if (call.tiling.rows == 0) return choose(m, n, products, enough);
  return {call.tiling.rows, call.tiling.columns};
}

std::int64_t Tile::count(std::int64_t m, std::int64_t n) const {
  return ceil_div(m, rows) * ceil_div(n, columns);
}

ProductRuns::ProductRuns(const ops::MatmulCall& matmul, const ProductBatch& batch)
    : a(runs_of(matmul.k, matmul.a.strides()[-1], batch.m, batch.a_row_stride)),
      b(runs_of(matmul.k, matrix_strides(matmul.b).row, matmul.n,
                matrix_strides(matmul.b).column)) {
  if (!aligned(matmul.a.data(), 16) || !batch_aligned(batch, &ProductBatch::Axis::a_stride, 8)) {
    a = Runs::none;
  }
  if (!aligned(matmul.b.data(), 16) || !batch_aligned(batch, &ProductBatch::Axis::b_stride, 8)) {
    b = Runs::none;
  }
}

bool written_in_runs(const Tensor& out, const ProductBatch& batch, int run) {
  return out.strides()[-1] == 1 && out.shape()[-1] % run == 0 && batch.out_row_stride % run == 0 &&
         aligned(out.data(), run * size_of(out.dtype())) &&
         batch_aligned(batch, &ProductBatch::Axis::out_stride, run);
}

ConvRuns::ConvRuns(const ops::ConvCall& conv, DType working)
    : blocks(ceil_div(conv.in_channels, 16 / static_cast<int>(size_of(working)))),
      x(copy_of(conv.x, conv.options.groups, blocks, conv.batch, image_strides(conv), 0)),
      w(copy_of(conv.w, conv.options.groups, blocks, conv.out_channels, kernel_strides(conv),
                16 * x.runs)),
      conv_(conv) {}

experimental::Decline ConvRuns::declines() const {
  if (x.runs == 0) return "x is empty";
  if (conv_.options.groups > 1 && conv_.in_channels * conv_.out_channels < 16) {
    return "its groups are too small to fill a tile";
  }
  if (std::max(x.runs, w.runs) >= 1 << 30) return "x or w takes 16 GiB or more";
  return positions_overflow(conv_);
}

experimental::Decline positions_overflow(const ops::ConvCall& conv) {
  constexpr std::int64_t kLimit = 1 << 29;
  const auto overflows = [](const ops::ConvAxis& axis, std::int64_t padding, std::int64_t outputs) {
    return std::max({axis.inputs, outputs, padding, axis.stride, axis.output_step,
                     std::abs(axis.dilation) * (axis.taps + 1)}) >= kLimit;
  };
  const ops::Correlation first = conv.phase(0);
  const bool refused =
      overflows(first.down, conv.options.padding.height, conv.out_size.height) ||
      overflows(first.across, conv.options.padding.width, conv.out_size.width) ||
      std::max({conv.batch * first.pixels() / 2, conv.x.shape()[1], conv.w.shape()[2],
                conv.w.shape()[3], conv.options.groups * conv.out_channels}) >= kLimit;
  return refused ? "an extent or an option is 2^29 or more, or the images have 2^30 pixels"
                 : nullptr;
}

bool written_in_runs(const Tensor& out, const ops::Correlation& phase) {
  const Dims& strides = out.strides();
  const bool in_rows = phase.across.outputs % 4 == 0 && strides[2] % 4 == 0;
  const bool in_planes =
      phase.pixels() % 4 == 0 && phase.down.output_step == 1 && strides[2] == phase.across.outputs;
  return phase.across.output_step == 1 && strides[3] == 1 && (in_rows || in_planes) &&
         strides[0] % 4 == 0 && strides[1] % 4 == 0 &&
         aligned(out.data(), 4 * size_of(out.dtype()));
}

}  // namespace stoker::gpu
