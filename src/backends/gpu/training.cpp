#include "backends/gpu/training.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "backends/gpu/operands.hpp"

namespace stoker::gpu {
namespace {

using experimental::Call;
using experimental::Kernel;
using experimental::Layouts;

TeamShape with_at_most(int threads, TeamShape shape) {
  shape.most_threads = std::min(shape.most_threads, threads);
  return shape;
}

Sweep sweep_of(const ops::LossCall& loss) {
  const Tensor& second = loss.dlogits.defined() ? loss.dlogits : loss.logits;
  return {loss.logits.shape(),
          ops::AxisSet::only(1),
          {&loss.logits.strides(), &second.strides()},
          Order::fixed};
}

bool share_options(const ops::AdamWPart& a, const ops::AdamWPart& b) {
  return same_view(a.lr, b.lr) && same_view(a.step, b.step) &&
         same_view(a.grad_scale, b.grad_scale);
}

void run_adamw(const Call& call, const TrainingBackend& backend) {
  const std::size_t count = ops::AdamWPart::count(call);
  std::vector<AdamWBatch::Member> members;
  std::int64_t blocks = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto part = ops::AdamWPart::of(call, i);
    const bool in_runs = std::ranges::all_of(
        std::array{&part.p, &part.g, &part.m, &part.v, &part.rounded}, [](const Tensor* x) {
          return aligned(x->data(), std::min<std::size_t>(4 * size_of(x->dtype()), 16));
        });
    members.push_back({part, blocks, in_runs});
    blocks += ceil_div(part.p.numel(), AdamWBatch::kBlockElements);
    if (i + 1 == count || members.size() == AdamWBatch::kMost ||
        !share_options(part, ops::AdamWPart::of(call, i + 1))) {
      backend.adamw(call, {members, std::exchange(blocks, 0)});
      members.clear();
    }
  }
}

/// Gives a row the functions that follow `plan(call)` and then `run(call, plan)`.
template <class MakePlan, class Run>
Kernel planned(Kernel row, MakePlan plan, Run run) {
  row.workspace = [=](const Call& call) { return plan(call).workspace_bytes(); };
  row.run = [=](const Call& call) { run(call, plan(call)); };
  return row;
}

struct SweepPlan {
  [[nodiscard]] std::size_t workspace_bytes() const { return tiling.workspace_bytes(); }

  Sweep sweep;
  Tiling tiling;
};

void add_softmax(experimental::Table& table, const TrainingBackend& backend, bool logarithm) {
  const Kernel common{.op = logarithm ? "log_softmax_backward" : "softmax_backward",
                      .backend = backend.backend,
                      .supports = backend.supports};
  add_rows_by_order(table, common, true, [&](Kernel& row, Order order) {
    row = planned(
        row,
        [=](const Call& call) -> SweepPlan {
          const Sweep sweep = softmax_backward_sweep(call, order);
          return {sweep,
                  {sweep,
                   Work::norm,
                   backend.shape(call),
                   {&call.input(1), &call.output(), &call.input(0)}}};
        },
        [=](const Call& call, const SweepPlan& plan) {
          backend.softmax(call, plan.sweep, plan.tiling, logarithm);
        });
  });
}

}  // namespace

// With two blocks on a multiprocessor, one computes while the other waits for memory.
LossPlan::LossPlan(const Call& call, TeamShape shape)
    : loss(call),
      sweep(sweep_of(loss)),
      tiling(sweep, Work::norm, with_at_most(512, shape), {&loss.logits, &loss.dlogits}) {}

// A larger block would leave a thread too few registers for its sums.
NormBackwardPlan::NormBackwardPlan(const Call& call, bool centred, TeamShape shape,
                                   std::int64_t resident)
    : norm(call, centred),
      sweep(norm_backward_sweep(norm)),
      tiling(sweep, Work::norm, with_at_most(256, shape),
             {&norm.x, &norm.dx, &norm.g, &norm.residual},
             !norm.weight.defined() || rows_aligned(norm.weight, 16)),
      width(sweep.along.count()),
      sums(static_cast<int>(call.outputs.size()) - 1) {
  if (sums > 0) tiling.tiles = std::min(ceil_div(tiling.tiles, 2), resident / tiling.threads);
  teams = tiling.tiles * (tiling.threads / tiling.members);
  partial_rows = std::min(teams, sweep.lines.count());
}

void add_training_rows(experimental::Table& table, const TrainingBackend& backend) {
  const auto row = [&](const char* op, const char* name, Layouts layouts) -> Kernel {
    return {.op = op,
            .backend = backend.backend,
            .name = name,
            .guarantee = kExacting,
            .layouts = layouts,
            .efficiency = {0.5, 0.9},
            .supports = backend.supports};
  };
  for (const bool second : {false, true}) {
    add_softmax(table, backend, second);
    const auto plan_norm = [=](const Call& call) {
      return NormBackwardPlan(call, second, backend.shape(call), backend.resident_threads(call));
    };
    add_rows(table, planned(row(second ? "layer_norm_backward" : "rms_norm_backward", "lines",
                                Layouts::rows),
                            plan_norm, backend.norm));
    add_rows(table,
             planned(
                 row(second ? "cross_entropy_with_grad" : "cross_entropy", "lines", Layouts::rows),
                 [=](const Call& call) { return LossPlan(call, backend.shape(call)); },
                 backend.cross_entropy));
  }

  // Dense, so that x and dx share their walk along a line.
  add_rows(table,
           planned(
               row("amax_to_shape_backward", "tiles", Layouts::dense),
               [=](const Call& call) -> SweepPlan {
                 const Sweep sweep = amax_backward_sweep(call);
                 return {
                     sweep,
                     {sweep, Work::norm, backend.shape(call), {&call.input(1), &call.output()}}};
               },
               [=](const Call& call, const SweepPlan& plan) {
                 backend.amax(call, plan.sweep, plan.tiling);
               }));

  Kernel pad = row("pad_backward", "gathers", Layouts::dense);
  pad.run = backend.pad;
  add_rows(table, pad);

  Kernel adamw = row("adamw_update", "one_pass", Layouts::dense);
  adamw.joins_calls = true;
  adamw.run = [=](const Call& call) { run_adamw(call, backend); };
  add_rows(table, adamw);
}

}  // namespace stoker::gpu
