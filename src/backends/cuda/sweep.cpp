// The reductions, cumsum, the softmaxes and the norms.
#include <bit>

#include "backends/cuda/families.hpp"
#include "backends/cuda/teams.hpp"

namespace stoker::cuda {
namespace {

using gpu::Tiling;

void run_reduce(const Call& call, const Sweep& sweep, const Tiling& tiling, ops::Fold fold) {
  const Tensor& x = call.input(0);
  const ReduceArguments args{.y = call.output().data(),
                             .x = x.data(),
                             .averages = fold == ops::Fold::mean,
                             .least = ops::seeks_least(fold),
                             .teams = teams_of(call, sweep, tiling),
                             .lines = walk_over<2>(sweep.lines),
                             .along = walk_over<1>(sweep.along)};
  const char* folding = ops::adds(fold)          ? "Adding"
                        : ops::gives_index(fold) ? "Locating"
                                                 : "Extreme";
  launch(call, team_program("reduce.cu", "reduce", call, tiling, folding, sweep.along.rank() == 1),
         grid_of(tiling), args);
}

LineArguments line_arguments(const Call& call, const Sweep& sweep, const Tiling& tiling) {
  return {.y = call.output().data(),
          .x = call.input(0).data(),
          .steps = {sweep.along[0].strides[Sweep::kX], sweep.along[0].strides[Sweep::kY]},
          .teams = teams_of(call, sweep, tiling),
          .lines = walk_over<2>(sweep.lines)};
}

void run_cumsum(const Call& call, const Sweep& sweep, const Tiling& tiling) {
  launch_phases(call, team_program("cumsum.cu", "cumsum", call, tiling), tiling,
                line_arguments(call, sweep, tiling));
}

void run_softmax(const Call& call, const Sweep& sweep, const Tiling& tiling, bool logarithm) {
  launch_phases(call, team_program("softmax.cu", "softmax", call, tiling, logarithm, tiling.meets),
                tiling, line_arguments(call, sweep, tiling));
}

void run_norm(const Call& call, const Sweep& sweep, const Tiling& tiling,
              const ops::NormCall& norm) {
  const bool adds = norm.residual.defined();
  const auto& steps = sweep.along[0].strides;
  const NormArguments args{.y = call.output().data(),
                           .x = norm.x.data(),
                           .sum = adds ? call.output(1).data() : nullptr,
                           .residual = norm.residual.data(),
                           .weight = scalars_of(norm.weight),
                           .bias = scalars_of(norm.bias),
                           .eps = norm.eps,
                           .share = 1 / static_cast<double>(sweep.along.count()),
                           .steps = {steps[0], steps[1], steps[2], steps[3]},
                           .teams = teams_of(call, sweep, tiling),
                           .lines = walk_over<4>(sweep.lines)};
  const auto dtype_or_x = [&](const Tensor& vector) {
    return (vector.defined() ? vector : norm.x).dtype();
  };
  launch_phases(
      call,
      team_program("norm.cu", "norm", call, tiling, dtype_or_x(norm.weight), dtype_or_x(norm.bias),
                   adds, norm.centred, norm.weight.defined(), norm.bias.defined()),
      tiling, args);
}

}  // namespace

gpu::TeamShape team_shape(const Call& call) {
  const DType dtype = call.input(0).dtype();
  const int run = size_of(dtype) == 8 ? 2 : is_half(dtype) ? 8 : 4;
  // Blocks start in order, so those that meet come to run at once, if the GPU has ample room.
  const Gpu& gpu = device_of(call).gpu();
  return {run, run, 128, 1024,
          gpu.architecture() >= 80 ? std::min(gpu.multiprocessors() / 2, 32) : 0};
}

Teams teams_of(const Call& call, const Sweep& sweep, const Tiling& tiling) {
  return {.length = sweep.along.count(),
          .span = tiling.span,
          .partials = call.workspace,
          .finished = device_of(call).counters(),
          .splits = static_cast<int>(tiling.splits),
          .member_bits = std::countr_zero(static_cast<unsigned>(tiling.members)),
          .across = sweep.across,
          .phase = tiling.meets        ? Phase::meet
                   : tiling.splits > 1 ? Phase::measure
                                       : Phase::whole};
}

Grid grid_of(const Tiling& tiling) {
  if (tiling.meets) {
    // Three batches, and a little more: only a size over 48 KB raises the limit, which static
    // memory shares.
    return {.blocks = tiling.splits,
            .threads = tiling.threads,
            .layers = static_cast<int>(tiling.tiles),
            .shared_bytes = std::size_t{3} * 64 * tiling.threads + 16,
            .resident = 3};
  }
  const int resident = tiling.access == gpu::Access::rows && tiling.only_runs > 0 ? 1024 : 512;
  return {.blocks = tiling.tiles,
          .threads = tiling.threads,
          .layers = static_cast<int>(tiling.splits),
          .resident = std::max(resident / tiling.threads, 1)};
}

void add_sweep_rows(Table& table) {
  gpu::add_sweep_rows(
      table, {Backend::cuda, team_shape, nullptr, run_reduce, run_cumsum, run_softmax, run_norm});
}

}  // namespace stoker::cuda
