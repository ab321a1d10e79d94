// The loss, the optimiser, and the gradients of the softmaxes, the norms, amax_to_shape and pad.
#include "backends/gpu/training.hpp"

#include <cmath>

#include "backends/cuda/families.hpp"
#include "backends/cuda/kernels/training_arguments.cuh"
#include "backends/cuda/teams.hpp"

namespace stoker::cuda {
namespace {

using gpu::Tiling;

/// Of `norm_backward` on a multiprocessor. That leaves each 168 registers.
constexpr int kNormThreads = 384;

std::int64_t resident_threads(const Call& call) {
  return std::int64_t{kNormThreads} * device_of(call).gpu().multiprocessors();
}

LineGradientArguments line_arguments(const Call& call, const Sweep& sweep, const Tiling& tiling) {
  const auto& steps = sweep.along[0].strides;
  return {.x = call.input(1).data(),
          .dx = call.output().data(),
          .g = call.input(0).data(),
          .steps = {steps[kForward], steps[kDx], steps[kG]},
          .teams = teams_of(call, sweep, tiling),
          .lines = walk_over<3>(sweep.lines),
          .along = walk_over<1>(sweep.along)};
}

void run_softmax(const Call& call, const Sweep& sweep, const Tiling& tiling, bool logarithm) {
  launch_phases(call,
                team_program("line_gradients.cu", "softmax_backward", call, tiling, logarithm),
                tiling, line_arguments(call, sweep, tiling));
}

void run_amax(const Call& call, const Sweep& sweep, const Tiling& tiling) {
  launch_phases(
      call,
      team_program("line_gradients.cu", "amax_backward", call, tiling, sweep.along.rank() == 1),
      tiling, line_arguments(call, sweep, tiling));
}

void run_norm(const Call& call, const gpu::NormBackwardPlan& plan) {
  const ops::NormBackwardCall& norm = plan.norm;
  const Tiling& tiling = plan.tiling;
  const DType weight = (norm.weight.defined() ? norm.weight : norm.x).dtype();
  if (tiling.tiles > 0) {
    launch(call,
           team_program("norm_backward.cu", "norm_backward", call, tiling, weight, norm.centred,
                        norm.weight.defined(), norm.residual.defined(), plan.sums),
           {.blocks = tiling.tiles,
            .threads = tiling.threads,
            .resident = kNormThreads / tiling.threads},
           NormBackwardArguments{.x = norm.x.data(),
                                 .dx = norm.dx.data(),
                                 .g = norm.g.data(),
                                 .residual = norm.residual.data(),
                                 .weight = norm.weight.data(),
                                 .eps = norm.eps,
                                 .share = 1 / static_cast<double>(plan.width),
                                 .team_count = plan.teams,
                                 .teams = teams_of(call, plan.sweep, tiling),
                                 .lines = walk_over<4>(plan.sweep.lines)});
  }
  if (plan.sums == 0) return;
  constexpr int kThreads = 512;
  constexpr int kColumns = gpu::NormBackwardPlan::kColumns;
  const ColumnSumArguments args{.outputs = {norm.dweight.data(), norm.dbias.data()},
                                .partials = call.workspace,
                                .rows = plan.partial_rows,
                                .columns = plan.sums * plan.width,
                                .width = plan.width};
  launch(call, program("norm_backward.cu", "sum_columns", weight, kThreads, kColumns),
         {ceil_div(args.columns, kColumns), kThreads}, args);
}

void run_pad(const Call& call) {
  const Tensor& dx = call.output();
  const ops::PaddedAxes padding = ops::padded_axes(call);
  const Index row_threads = ceil_div(padding.axes[0].length, PadBackwardArguments::kItems);
  const PadBackwardArguments args{.dx = dx.data(),
                                  .g = call.input(0).data(),
                                  .threads = dx.numel() / padding.axes[0].length * row_threads,
                                  .row_threads = row_threads,
                                  .padding = padding};
  launch(call, program("pad_backward.cu", "pad_backward", dx.dtype()),
         {.blocks = ceil_div(args.threads, 256), .threads = 256, .resident = 3}, args);
}

void run_cross_entropy(const Call& call, const gpu::LossPlan& plan) {
  const ops::LossCall& loss = plan.loss;
  const Tiling& tiling = plan.tiling;
  const bool with_grad = loss.dlogits.defined();
  const DType wide = accumulator_of(loss.logits.dtype());
  // A batch takes 64 bytes a thread. The last stays in registers, and two blocks must fit.
  const Index batch_bytes = Index{64} * tiling.threads;
  const auto row_bytes = loss.classes * static_cast<Index>(size_of(loss.logits.dtype()));
  const Index room = device_of(call).gpu().architecture() == 90 ? 3 : 1;
  const Index kept =
      with_grad ? std::clamp<Index>(ceil_div(row_bytes, batch_bytes) - 1, 0, room) : 0;
  const LossArguments args{
      .logits = loss.logits.data(),
      .dlogits = loss.dlogits.data(),
      .strides = {loss.logits.strides()[0], with_grad ? loss.dlogits.strides()[0] : 0},
      .rows = loss.rows,
      .targets = scalars_of(loss.target),
      .ignore_index = loss.options.ignore_index,
      .scales = scalars_of(loss.scales),
      .scale = loss.scale,
      .count = loss.needs_count() ? call.workspace : nullptr,
      .losses = plan.adds_losses() ? call.workspace + gpu::LossPlan::kLossesAt : loss.loss.data(),
      .loss = loss.loss.data(),
      .averages = loss.options.reduction == LossReduction::mean,
      .zero_if_empty = loss.options.zero_if_empty,
      .kept_batches = static_cast<int>(kept),
      .fault = device_of(call).fault(),
      .teams = teams_of(call, plan.sweep, tiling)};
  const auto tally = [&](DType out, bool adds) {
    launch(call, program("cross_entropy.cu", "tally_rows", wide, out, adds), {1, 1024}, args);
  };

  if (loss.needs_count()) tally(wide, false);
  if (tiling.tiles > 0) {
    launch(call,
           team_program("cross_entropy.cu", "cross_entropy", call, tiling,
                        plan.adds_losses() ? wide : loss.loss.dtype(), with_grad),
           {.blocks = tiling.tiles,
            .threads = tiling.threads,
            .shared_bytes = static_cast<std::size_t>(kept * batch_bytes),
            .resident = 1024 / tiling.threads},
           args);
  }
  if (plan.adds_losses()) tally(loss.loss.dtype(), true);
}

void run_adamw(const Call& call, const gpu::AdamWBatch& batch) {
  static_assert(AdamWArguments::kMost == gpu::AdamWBatch::kMost &&
                AdamWArguments::kBlockElements == gpu::AdamWBatch::kBlockElements);
  const auto& options = call.options<AdamWOptions>();
  const ops::AdamWPart& first = batch.members[0].part;
  AdamWArguments args{.lrs = scalars_of(first.lr),
                      .steps = scalars_of(first.step),
                      .grad_scales = scalars_of(first.grad_scale),
                      .lr = options.lr.scalar.value_or(0),
                      .step = static_cast<double>(options.step.scalar.value_or(0)),
                      .grad_scale = options.grad_scale.scalar.value_or(1),
                      .betas = {options.beta1, options.beta2},
                      .rests = {1 - options.beta1, 1 - options.beta2},
                      .logs = {std::log(options.beta1), std::log(options.beta2)},
                      .eps = options.eps,
                      .weight_decay = options.weight_decay,
                      .fault = device_of(call).fault(),
                      .count = 0,
                      .members = {}};
  for (const auto& [part, first_block, in_runs] : batch.members) {
    args.members[args.count++] = {.p = part.p.data(),
                                  .g = part.g.data(),
                                  .m = part.m.data(),
                                  .v = part.v.data(),
                                  .rounded = part.rounded.data(),
                                  .count = part.p.numel(),
                                  .first_block = static_cast<unsigned>(first_block),
                                  .rounded_type = static_cast<Type>(part.rounded.dtype()),
                                  .in_runs = in_runs};
  }
  launch(call, program("adamw.cu", "adamw", first.p.dtype(), first.g.dtype(), first.m.dtype()),
         {.blocks = batch.blocks, .threads = 256, .resident = 4}, args);
}

}  // namespace

void add_training_rows(Table& table) {
  gpu::add_training_rows(table, {Backend::cuda, team_shape, resident_threads, nullptr, run_softmax,
                                 run_amax, run_norm, run_pad, run_cross_entropy, run_adamw});
}

}  // namespace stoker::cuda
