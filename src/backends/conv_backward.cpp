#include "backends/conv_backward.hpp"

#include <algorithm>
#include <array>

#include "core/left_out.hpp"
#include "ops/conv_backward.hpp"

namespace stoker {
namespace {

using experimental::Call;
using experimental::Decline;
using experimental::Kernel;
using experimental::Operator;

/// Calls `step`, one of the functions of a row of `forward`, on the call that gives dx.
template <class Result>
Result for_dx(const Operator& forward, const std::function<Result(const Call&)>& step, Call call) {
  if (!step || call.output().numel() == 0) return Result();
  const ops::ConvBackwardCall conv(call);
  ConvTranspose2dOptions options = conv.options;
  const Conv2dOptions plain{options.stride, options.padding, options.dilation, options.groups};
  // The ends of x that no window of conv2d reached.
  const auto unreached = [](const ops::ConvAxis& axis) {
    return (axis.inputs - 2 * axis.origin - axis.dilation * (axis.taps - 1) - 1) % axis.stride;
  };
  const auto [down, across] = conv.weight().geometry;
  options.output_padding = {unreached(down), unreached(across)};

  const std::array inputs{&conv.g, &conv.w, &left_out()};
  call.op = &forward;
  call.inputs = inputs;
  call.outputs = call.outputs.first(1);
  call.option_struct = conv.transposed ? static_cast<const void*>(&plain) : &options;
  return step(call);
}

}  // namespace

Kernel conv_backward_row(const experimental::Table& table, const Kernel& convolve,
                         const Kernel& parameters) {
  const Operator& forward = table.find(convolve.op);
  Kernel row{
      .op = convolve.op == "conv2d" ? "conv_transpose2d_backward" : "conv2d_backward",
      .backend = convolve.backend,
      .name = convolve.name,
      .guarantee = convolve.guarantee,
      .efficiency = convolve.efficiency,
      .workspace =
          [&forward, first = convolve.workspace, then = parameters.workspace](const Call& call) {
            return std::max(for_dx(forward, first, call), then(call));
          },
      .run =
          [&forward, first = convolve.run, then = parameters.run](const Call& call) {
            for_dx(forward, first, call);
            then(call);
          }};
  if (convolve.supports || parameters.supports) {
    row.supports = [&forward, first = convolve.supports,
                    then = parameters.supports](const Call& call) {
      const Decline why = for_dx(forward, first, call);
      return why || !then ? why : then(call);
    };
  }
  return row;
}

void add_conv_backward_rows(experimental::Table& table, const Kernel& parameters) {
  for (const Kernel* convolve : table.kernels()) {
    if (convolve->backend != parameters.backend || convolve->name != parameters.name ||
        std::ranges::count(ops::kConvolutions, convolve->op) == 0) {
      continue;
    }
    Kernel row = conv_backward_row(table, *convolve, parameters);
    row.dtypes = {convolve->dtypes[0], convolve->dtypes[0]};
    table.add(std::move(row));
  }
}

}  // namespace stoker
