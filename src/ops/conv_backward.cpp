#include "ops/conv_backward.hpp"

#include <algorithm>

#include "ops/backward_of.hpp"

namespace stoker::ops {
namespace {

using Index = std::int64_t;
using Options = ConvTranspose2dOptions;

/// Each product in the forward, of a weight and a pixel of x, adds to the gradients of both.
void reference(bool transposed, Inputs inputs, const Options& options, Outputs outputs) {
  const Array& g = inputs[0];
  const Array& w = inputs[2];
  const Array& coarse = transposed ? inputs[1] : g;
  const Array& fine = transposed ? g : inputs[1];
  std::vector<Exact>& dx = outputs[0].values;
  const Index taps = w.shape[2] * w.shape[3];
  for (Index i = 0; i < std::ssize(coarse.values); ++i) {
    const Dims at = position_of(i, coarse.shape);
    const Index group = at[1] / (w.shape[0] / options.groups);
    const Index first_plane = at[0] * fine.shape[1] + group * w.shape[1];
    for (Index tap = 0; tap < taps; ++tap) {
      const Index down = at[2] * options.stride.height +
                         tap / w.shape[3] * options.dilation.height - options.padding.height;
      const Index across = at[3] * options.stride.width +
                           tap % w.shape[3] * options.dilation.width - options.padding.width;
      const bool padding =
          down < 0 || down >= fine.shape[2] || across < 0 || across >= fine.shape[3];
      for (Index channel = 0; channel < w.shape[1]; ++channel) {
        const Index k = (at[1] * w.shape[1] + channel) * taps + tap;
        const Index j = ((first_plane + channel) * fine.shape[2] + down) * fine.shape[3] + across;
        const Exact met = padding ? 0 : fine.values[j];
        outputs[1].values[k] += coarse.values[i] * met;
        if (transposed) dx[i] += w.values[k] * met;
        if (!transposed && !padding) dx[j] += w.values[k] * g.values[i];
      }
    }
  }
  for (Index i = 0; outputs.size() > 2 && i < std::ssize(g.values); ++i) {
    outputs[2].values[i / (g.shape[2] * g.shape[3]) % g.shape[1]] += g.values[i];
  }
}

Dims result_shape(bool transposed, const Sample& forward) {
  const Dims& x = forward.inputs[0].shape;
  const Dims& w = forward.inputs[1].shape;
  const Options o = conv_options(transposed, forward.options.get());
  Dims shape{x[0], transposed ? w[1] * o.groups : w[0]};
  for (const auto own : {&HeightWidth::height, &HeightWidth::width}) {
    const int axis = shape.size();
    const Index border = o.dilation.*own * (w[axis] - 1) - 2 * o.padding.*own;
    shape.push_back(transposed ? (x[axis] - 1) * o.stride.*own + border + o.output_padding.*own + 1
                               : (x[axis] - border - 1) / o.stride.*own + 1);
  }
  return shape;
}

/// Beyond the forward's: no pixels of x, no results, and enough pixels to be summed in parts.
Samples further_samples(bool transposed, DType dtype) {
  const auto make = [&](const Dims& x, const Dims& w, Index channels, const auto& options) {
    return sample({random_input(dtype, x), random_input(dtype, w), random_input(dtype, {channels})},
                  options);
  };
  if (transposed) {
    return {make({2, 3, 0, 2}, {3, 2, 3, 3}, 2, Options{}),
            make({3, 5, 39, 37}, {5, 4, 1, 2}, 4, Options{})};
  }
  return {make({2, 3, 0, 2}, {2, 3, 2, 2}, 2, Conv2dOptions{.padding = 1}),
          make({2, 3, 4, 4}, {0, 3, 2, 2}, 0, Conv2dOptions{}),
          make({3, 4, 39, 38}, {5, 4, 1, 2}, 5, Conv2dOptions{})};
}

Operator conv_backward(const Operator& forward) {
  const bool transposed = forward.name == "conv_transpose2d";
  Operator op = backward_of(
      forward, text("The gradients of x, w and any bias in {}, from that of y", forward.name), 2);
  op.reference = [transposed](Inputs inputs, const void* options, Outputs outputs) {
    reference(transposed, inputs, conv_options(transposed, options), outputs);
  };
  const auto shape_of = [transposed](const Sample& one) { return result_shape(transposed, one); };
  op.samples = [=, samples = forward.samples](const Signature& dtypes) {
    Samples all = samples(dtypes);
    std::ranges::move(further_samples(transposed, dtypes[0]), std::back_inserter(all));
    return with_gradients(std::move(all), shape_of);
  };
  op.benchmarks = [shape_of, benchmarks = forward.benchmarks](const Signature& dtypes) {
    return with_gradients(benchmarks(dtypes), shape_of);
  };
  return op;
}

}  // namespace

PixelSum::Parts PixelSum::cut(Index wanted, Index least) const {
  constexpr Index kLongest = 16384;
  const Index all = std::max<Index>(pixels(), 1);
  const Index count = std::max(ceil_div(all, kLongest), std::min(wanted, all / least));
  const Index length = round_up(ceil_div(all, count), 2);
  return {ceil_div(all, length), length};
}

ConvBackwardCall::ConvBackwardCall(const Call& call)
    : g(call.input(0)),
      x(call.input(1)),
      w(call.input(2)),
      dw(call.output(1)),
      dbias(output_if_made(call, 2)),
      transposed(call.op->name == "conv_transpose2d_backward"),
      options(conv_options(transposed, call.option_struct)) {}

PixelSum ConvBackwardCall::weight() const {
  const Tensor& coarse = transposed ? x : g;
  const Tensor& fine = transposed ? g : x;
  const auto along = [&](int axis, Index HeightWidth::* own) -> ConvAxis {
    return {fine.shape()[axis],      coarse.shape()[axis], w.shape()[axis],
            -(options.padding.*own), options.stride.*own,  options.dilation.*own};
  };
  return {dw,
          coarse,
          fine,
          {along(2, &HeightWidth::height), along(3, &HeightWidth::width)},
          options.groups};
}

PixelSum ConvBackwardCall::bias() const {
  const auto along = [&](int axis) { return ConvAxis{0, g.shape()[axis], 1, 0, 1, 1}; };
  return {dbias, g, left_out(), {along(2), along(3)}, 1};
}

std::vector<Operator> conv_backward_operators() {
  std::vector<Operator> all = conv_operators();
  std::ranges::transform(all, all.begin(), conv_backward);
  return all;
}

}  // namespace stoker::ops
