// The gradients of convolutions and scans.
#include "backends/gpu/conv_scan_backward.hpp"

#include "backends/cuda/conv.hpp"
#include "backends/cuda/families.hpp"
#include "backends/cuda/kernels/conv_scan_backward_arguments.cuh"

namespace stoker::cuda {
namespace {

int word(Index value) { return static_cast<int>(value); }
void* address_of(const Call& call, const gpu::Scratch& scratch) {
  return call.workspace + scratch.offset;
}

void add_parts(const Call& call, const gpu::SumOfParts& sum) {
  launch(call, program("parts.cu", "add_parts", sum.out.dtype()),
         {sum.blocks(), gpu::SumOfParts::kThreads},
         PartsArguments{sum.out.data(), address_of(call, sum.sums), sum.parts, sum.inner, sum.count,
                        sum.first, sum.run, sum.stride, sum.lanes()});
}

template <class Plan>
PixelSumArguments arguments_of(const Call& call, const Plan& plan, const void* coarse,
                               const void* fine) {
  const ops::PixelSum& sum = plan.of;
  return {address_of(call, plan.sums),
          coarse,
          fine,
          narrowed(sum.geometry.down),
          narrowed(sum.geometry.across),
          word(sum.batch),
          word(sum.groups),
          word(sum.rows),
          word(sum.channels),
          word(plan.parts.length)};
}

void sum_directly(const Call& call, const gpu::DirectSum& plan) {
  // An empty image may have no address, and null would stand for ones.
  const Tensor& fine = plan.of.fine;
  const void* met = fine.defined() && fine.numel() == 0 ? call.workspace : fine.data();
  launch(call, program("conv_backward.cu", "sum_directly", plan.of.out.dtype()),
         {plan.sums.count, gpu::DirectSum::kThreads},
         arguments_of(call, plan, plan.of.coarse.data(), met));
}

void sum_in_tiles(const Call& call, const gpu::TiledSum& plan) {
  gather_channels(call, plan.coarse, plan.of.rows, plan.working);
  gather_channels(call, plan.fine, plan.of.channels, plan.working);
  const PixelSumArguments args = arguments_of(call, plan, call.workspace + plan.coarse.offset,
                                              call.workspace + plan.fine.offset);
  const auto [rows, columns] = plan.tile;
  const Index tiles =
      plan.parts.count * plan.of.groups * plan.tile.count(plan.of.rows, plan.columns);
  if (is_half(plan.working)) {
    launch(call, program("conv_backward.cu", "sum_mma", plan.working, rows, columns),
           tensor_core_grid(plan.tile, tiles), args);
  } else {
    launch(call, program("conv_backward.cu", "sum_tiled", rows, columns), plain_grid(tiles), args);
  }
}

void causal_conv(const Call& call, const gpu::CausalConvPlan& p) {
  const CausalGradientArguments args{p.g.data(),
                                     p.x.data(),
                                     p.w.data(),
                                     p.bias.data(),
                                     p.history.data(),
                                     p.dx.data(),
                                     p.dhistory.data(),
                                     address_of(call, p.slopes),
                                     address_of(call, p.dw_sums),
                                     address_of(call, p.dbias_sums),
                                     p.x.numel(),
                                     word(p.channels),
                                     word(p.steps),
                                     word(p.taps),
                                     p.silu};
  if (p.steps > 0) {
    launch(call, program("causal_conv_backward.cu", "causal_slopes", p.x.dtype()),
           Grid::covering(p.x.numel()), args);
  }
  launch(call, program("causal_conv_backward.cu", "causal_lines", p.x.dtype()),
         {p.batch * p.channels, gpu::CausalConvPlan::kThreads}, args);
}

void scan(const Call& call, const gpu::ScanPlan& p, const gpu::ScanPlan::Pass& pass) {
  launch(call, program("scan_backward.cu", "scan_backward", p.x.dtype(), p.selective),
         {.blocks = p.blocks,
          .threads = gpu::ScanPlan::kThreads,
          .resident = p.x.dtype() == DType::f64 ? 1 : 3},
         ScanGradientArguments{p.g.data(),
                               p.x.data(),
                               p.dt.data(),
                               p.a.data(),
                               p.b.data(),
                               p.c.data(),
                               p.h0.data(),
                               p.gh.data(),
                               p.dh0.data(),
                               address_of(call, p.checkpoints),
                               address_of(call, p.channel_sums),
                               address_of(call, p.state_sums),
                               address_of(call, p.da_sums),
                               p.channel_sums.count / 2,
                               p.state_sums.count / 2,
                               word(p.batch),
                               word(p.steps),
                               word(p.heads),
                               word(p.groups),
                               word(p.channels),
                               word(p.states),
                               word(p.segment_steps),
                               word(p.segments),
                               word(pass.first),
                               word(pass.steps),
                               pass.retreats,
                               p.softplus});
}

}  // namespace

void add_conv_scan_backward_rows(Table& table) {
  static constexpr gpu::GradientRows kRows{Backend::cuda, nullptr,      "tiled_mma", add_parts,
                                           sum_directly,  sum_in_tiles, causal_conv, scan};
  kRows.add_to(table);
}

}  // namespace stoker::cuda
