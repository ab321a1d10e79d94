#include "backends/gpu/conv_scan_backward.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "backends/conv_backward.hpp"
#include "core/dtypes.hpp"
#include "core/layout.hpp"
#include "dispatch/rows.hpp"

namespace stoker::gpu {
namespace {

using experimental::Call;
using experimental::Decline;
using experimental::Kernel;
using ops::ConvBackwardCall;
using ops::PixelSum;
using Index = std::int64_t;

/// Kernels count blocks, pixels and steps in 32 bits.
constexpr Index kLimit = 1 << 30;

Index wide_bytes(const Tensor& operand) {
  return static_cast<Index>(size_of(accumulator_of(operand.dtype())));
}

/// Never empty, so that every address in the workspace is a real one.
Index end_of(const Scratch& scratch, const Tensor& operand) {
  return scratch.offset + round_up(scratch.count * wide_bytes(operand) + 1, 64);
}

void add_parts(const GradientRows& rows, const Call& call, const SumOfParts& sum) {
  if (sum.count > 0) rows.add_parts(call, sum);
}

DirectSum direct_sum(const PixelSum& sum) {
  constexpr Index kEnoughBlocks = 2048;
  const PixelSum::Parts parts = sum.cut(kEnoughBlocks / std::max<Index>(sum.out.numel(), 1), 1024);
  return {sum, parts, {0, parts.count * sum.out.numel()}};
}

template <class Plan>
void run_sum(const GradientRows& rows, const Call& call, const Plan& plan,
             void (*launch)(const Call&, const Plan&)) {
  const Tensor& out = plan.of.out;
  if (out.numel() == 0) return;
  launch(call, plan);
  rows.add_parts(call, {plan.sums, plan.parts.count, out.numel(), out});
}

Decline direct_declines(const ConvBackwardCall& conv) {
  const auto overflows = [](const ops::ConvAxis& axis) {
    return std::max({axis.inputs, -axis.origin, axis.outputs * axis.stride,
                     axis.taps * axis.dilation}) >= kLimit / 2;
  };
  const PixelSum weight = conv.weight();
  const PixelSum bias = conv.bias();
  const bool refused = overflows(weight.geometry.down) || overflows(weight.geometry.across) ||
                       std::max({weight.pixels(), bias.pixels(), direct_sum(weight).sums.count,
                                 direct_sum(bias).sums.count}) >= kLimit;
  return refused ? "an extent or an option is 2^29 or more, or the images have 2^30 pixels"
                 : nullptr;
}

/// `working` gives the dtype of the tiles from that of the call. If it is null, there are none.
Kernel conv_row(const GradientRows& rows, const char* name, DType (*working)(DType)) {
  return {.backend = rows.backend,
          .name = name,
          .supports = [&rows, working](const Call& call) -> Decline {
            const ConvBackwardCall conv(call);
            if (const Decline why = rows.declines_dtype ? rows.declines_dtype(call) : nullptr)
              return why;
            if (const Decline why = direct_declines(conv); why || !working) return why;
            const PixelSum weight = conv.weight();
            const TiledSum tiled(weight, working(conv.x.dtype()));
            if (tiled.coarse.runs == 0 || tiled.fine.runs == 0) return "x or g is empty";
            return std::max({tiled.coarse.runs, tiled.fine.runs, tiled.columns}) >= kLimit
                       ? "x or g takes 16 GiB or more"
                       : nullptr;
          },
          .workspace =
              [working](const Call& call) {
                const ConvBackwardCall conv(call);
                const Scratch sums = working ? TiledSum(conv.weight(), working(conv.x.dtype())).sums
                                             : direct_sum(conv.weight()).sums;
                return std::max(end_of(sums, conv.x), end_of(direct_sum(conv.bias()).sums, conv.x));
              },
          .run =
              [&rows, working](const Call& call) {
                const ConvBackwardCall conv(call);
                run_sum(rows, call, direct_sum(conv.bias()), rows.sum_directly);
                if (working) {
                  run_sum(rows, call, TiledSum(conv.weight(), working(conv.x.dtype())),
                          rows.sum_in_tiles);
                } else {
                  run_sum(rows, call, direct_sum(conv.weight()), rows.sum_directly);
                }
              }};
}

ConvRuns::Copy copy_of(const Tensor& image, Index groups, DType working, Index offset) {
  const Dims& shape = image.shape();
  const Dims& own = image.strides();
  const Index channels = shape[1] / groups;
  const std::array extents{groups, ceil_div(channels, 16 / static_cast<Index>(size_of(working))),
                           shape[0], shape[2], shape[3]};
  return {image,
          extents,
          {channels * own[1], own[1], own[0], own[2], own[3]},
          offset,
          element_count(Dims(extents))};
}

void run_causal_conv(const GradientRows& rows, const Call& call) {
  const CausalConvPlan plan(call);
  if (plan.batch > 0) rows.causal_conv(call, plan);
  add_parts(rows, call, {plan.dw_sums, plan.batch, plan.dw.numel(), plan.dw});
  add_parts(rows, call, {plan.dbias_sums, plan.batch, plan.channels, plan.dbias});
}

void run_scan(const GradientRows& rows, const Call& call) {
  const ScanPlan p(call);
  const Index last = (p.segments - 1) * p.segment_steps;
  if (p.blocks > 0 && last > 0) rows.scan(call, p, {0, last + 1, false});
  for (Index first = last; first >= 0; first -= p.segment_steps) {
    const Index steps = std::min(p.segment_steps, p.steps - first);
    if (p.blocks > 0) rows.scan(call, p, {first, steps, true});
    const auto add = [&](const Tensor& out, Scratch sums, int half, Index parts, Index inner) {
      if (out.numel() == 0) return;
      const Index width = out.numel() / p.batch / p.steps;
      sums.count /= 2;
      sums.offset += half * sums.count * wide_bytes(out);
      rows.add_parts(call, {sums, parts, inner, out, p.batch * steps * width, first * width,
                            steps * width, p.steps * width});
    };
    const Index shared = p.selective ? 1 : p.channels;  // The channels that have one dt.
    add(p.dx, p.channel_sums, 0, p.state_tiles, p.channels);
    add(p.ddt, p.channel_sums, 1, p.state_tiles * shared, p.selective ? p.channels : 1);
    add(p.db, p.state_sums, 0, p.heads / p.groups * p.channel_tiles, p.states);
    add(p.dc, p.state_sums, 1, p.heads / p.groups * p.channel_tiles, p.states);
  }
  const Index size = p.channels * p.states;
  add_parts(rows, call,
            {p.da_sums, p.batch * (p.selective ? 1 : size), p.selective ? size : 1, p.da});
}

}  // namespace

int SumOfParts::lanes() const {
  return static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp<Index>(parts / 8, 1, kThreads)));
}

Index SumOfParts::blocks() const { return ceil_div(count, kThreads / lanes()); }

TiledSum::TiledSum(const PixelSum& weight, DType working_dtype)
    : of(weight),
      working(working_dtype),
      coarse(copy_of(of.coarse, of.groups, working, 0)),
      fine(copy_of(of.fine, of.groups, working, 16 * coarse.runs)),
      columns(fine.extents[1] * of.geometry.taps() * 16 / static_cast<Index>(size_of(working))),
      tile(Tile::choose(of.rows, columns, 1, 1)),
      // A large GPU holds this many tiles at once.
      parts(of.cut(256 / std::max<Index>(of.groups * tile.count(of.rows, columns), 1), 256)),
      sums{fine.offset + 16 * fine.runs, parts.count * of.out.numel()} {}

CausalConvPlan::CausalConvPlan(const Call& call)
    : CausalConvBackwardCall(call),
      slopes{0, x.numel()},
      dw_sums{end_of(slopes, x), batch * channels * taps},
      dbias_sums{end_of(dw_sums, x), batch * channels} {}

ScanPlan::ScanPlan(const Call& call)
    : ScanBackwardCall(call),
      channel_tiles(ceil_div(channels, kChannels)),
      state_tiles(ceil_div(states, kStates)),
      blocks(batch * heads * channel_tiles * state_tiles),
      segment_steps(std::clamp(round_up(ceil_div(steps, 8), kSteps), 4 * kSteps, kLimit)),
      segments(std::max<Index>(ceil_div(steps, segment_steps), 1)),
      checkpoints{0, (segments + ceil_div(std::min(steps, segment_steps), kSteps)) * blocks *
                         kChannels * kStates},
      channel_sums{end_of(checkpoints, x),
                   2 * batch * std::min(steps, segment_steps) * heads * state_tiles * channels},
      state_sums{end_of(channel_sums, x),
                 2 * batch * std::min(steps, segment_steps) * heads * channel_tiles * states},
      da_sums{end_of(state_sums, x), heads * batch * channels * states} {}

void GradientRows::add_to(experimental::Table& table) const {
  add_conv_backward_rows(table, conv_row(*this, "direct", nullptr));
  add_conv_backward_rows(table, conv_row(*this, "tiled", [](DType) { return DType::f32; }));
  add_conv_backward_rows(table, conv_row(*this, matrix_row, [](DType half) { return half; }));

  Kernel row{
      .op = "causal_conv1d_backward",
      .backend = backend,
      .name = "lines",
      .guarantee = kExacting,
      .efficiency = {0.1, 0.3},
      .supports = [this](const Call& call) -> Decline {
        for (const Tensor* input : call.inputs) {
          const Dims& shape = input->shape();
          if (input->rank() > 1 && (shape[0] * shape[1] >= kLimit || shape[-1] >= kLimit)) {
            return "an operand has 2^30 or more lines, or elements in a line";
          }
        }
        return declines_dtype ? declines_dtype(call) : nullptr;
      },
      .workspace =
          [](const Call& call) { return end_of(CausalConvPlan(call).dbias_sums, call.input(0)); },
      .run = [this](const Call& call) { run_causal_conv(*this, call); }};
  add_rows(table, row);

  row.name = "checkpoints";
  row.workspace = [](const Call& call) { return end_of(ScanPlan(call).da_sums, call.input(0)); };
  row.run = [this](const Call& call) { run_scan(*this, call); };
  for (const char* op : {"selective_scan_backward", "ssd_scan_backward"}) {
    row.op = op;
    add_rows(table, row);
  }
}

}  // namespace stoker::gpu
