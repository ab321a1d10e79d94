#include "ops/conv.hpp"

#include <algorithm>
#include <numeric>

#include "ops/kit.hpp"

namespace stoker {

// Bindings find these by the type of the field.

static void assign(HeightWidth& field, const experimental::Value& value) {
  Dims numbers;
  experimental::assign(numbers, value);
  require(numbers.size() == 1 || numbers.size() == 2,
          "expected an integer or a (height, width) pair, got {}", numbers);
  field = {numbers[0], numbers[-1]};
}

static experimental::Value value_of(const HeightWidth& field) {
  return experimental::Integers{field.height, field.width};
}

}  // namespace stoker

namespace stoker::ops {
namespace {

using Options = ConvTranspose2dOptions;

/// The sizes and options of one axis of a call.
struct Geometry {
  /// `axis` is 2 for the height, and 3 for the width.
  Geometry(const Dims& x, const Dims& w, const Options& options, int axis)
      : inputs(x[axis]), taps(w[axis]) {
    const auto own = axis == 2 ? &HeightWidth::height : &HeightWidth::width;
    stride = options.stride.*own;
    padding = options.padding.*own;
    output_padding = options.output_padding.*own;
    dilation = options.dilation.*own;
  }

  [[nodiscard]] std::int64_t checked_outputs(bool transposed, std::string_view name) const {
    require(taps > 0, "the kernel's {} must be positive, got {}", name, taps);
    require(stride > 0, "stride must be positive, got {} for the {}", stride, name);
    require(dilation > 0, "dilation must be positive, got {} for the {}", dilation, name);
    require(padding >= 0, "padding must not be negative, got {} for the {}", padding, name);
    require(output_padding >= 0 && output_padding < std::max(stride, dilation),
            "output_padding must be from 0 to below the stride or the dilation, got {} for the {}",
            output_padding, name);
    const WideInteger span = WideInteger{dilation} * (taps - 1) + 1;
    const WideInteger reach = WideInteger{std::max<std::int64_t>(inputs, 1)} * stride;
    require(std::max({span, reach, WideInteger{padding}, WideInteger{dilation}}) < 1LL << 60,
            "the stride, padding or dilation of the {} overflows", name);
    const auto window = static_cast<std::int64_t>(span);
    if (!transposed) {
      require(inputs + 2 * padding >= window,
              "the kernel spans a {} of {}, but x with its padding has {}", name, window,
              inputs + 2 * padding);
      return (inputs + 2 * padding - window) / stride + 1;
    }
    const std::int64_t outputs = (inputs - 1) * stride - 2 * padding + window + output_padding;
    require(outputs > 0, "the result's {} must be positive, but would be {}", name, outputs);
    return outputs;
  }

  [[nodiscard]] ConvAxis whole(std::int64_t outputs) const {
    return {inputs, outputs, taps, -padding, stride, dilation};
  }

  /// Of a transposed convolution: every `stride`-th output, from `first`.
  [[nodiscard]] ConvAxis phase(std::int64_t outputs, std::int64_t first) const {
    const std::int64_t common = std::gcd(stride, dilation);
    const std::int64_t tap_step = stride / common;
    std::int64_t tap = 0;
    while (tap < taps && (first + padding - tap * dilation) % stride != 0) ++tap;
    return {.inputs = inputs,
            .outputs = ceil_div(outputs - first, stride),
            .taps = ceil_div(taps - tap, tap_step),
            .origin = (first + padding - tap * dilation) / stride,
            .stride = 1,
            .dilation = -dilation / common,
            .first_tap = tap,
            .tap_step = tap_step,
            .first_output = first,
            .output_step = stride};
  }

  std::int64_t inputs;
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t padding;
  std::int64_t output_padding;
  std::int64_t dilation;
};

void infer(const Call& call, std::span<TensorSpec> outputs) {
  const ConvCall conv(call);
  const std::int64_t channels = conv.options.groups * conv.out_channels;
  expect_shape("bias", conv.bias, {channels});
  expect_dtype("bias", conv.bias, std::array{conv.x.dtype()});
  outputs[0] = {conv.x.dtype(), {conv.batch, channels, conv.out_size.height, conv.out_size.width}};
}

Cost cost(const Call& call) {
  const ConvCall conv(call);
  const Dims& image = conv.transposed ? conv.x.shape() : call.output().shape();
  const double pixels =
      static_cast<double>(image[0]) * static_cast<double>(image[2]) * static_cast<double>(image[3]);
  return {2 * pixels * static_cast<double>(conv.w.numel()), bytes_moved(call)};
}

/// Both operators join the same pairs: pixel o of conv2d's result, or of its transpose's input,
/// and the pixel o * stride + k * dilation - padding of the other image.
void reference(bool transposed, Inputs inputs, const Options& options, Array& y) {
  const Array& x = inputs[0];
  const Array& w = inputs[1];
  for (std::int64_t i = 0; i < std::ssize(y.values); ++i) {
    y.values[i] = given(inputs[2]) ? inputs[2].values[position_of(i, y.shape)[1]] : 0;
  }
  const Dims& coarse = transposed ? x.shape : y.shape;
  const Dims& fine = transposed ? y.shape : x.shape;
  const std::int64_t taps = w.shape[2] * w.shape[3];
  for (std::int64_t i = 0; i < element_count(coarse); ++i) {
    const Dims at = position_of(i, coarse);
    const std::int64_t first = at[0] * fine[1] + at[1] / (coarse[1] / options.groups) * w.shape[1];
    for (std::int64_t k = 0; k < taps; ++k) {
      const std::int64_t row = at[2] * options.stride.height - options.padding.height +
                               k / w.shape[3] * options.dilation.height;
      const std::int64_t column = at[3] * options.stride.width - options.padding.width +
                                  k % w.shape[3] * options.dilation.width;
      const bool inside = row >= 0 && row < fine[2] && column >= 0 && column < fine[3];
      for (std::int64_t channel = 0; channel < w.shape[1]; ++channel) {
        const Exact weight = w.values[(at[1] * w.shape[1] + channel) * taps + k];
        const std::int64_t j = ((first + channel) * fine[2] + row) * fine[3] + column;
        if (!transposed) y.values[i] += weight * (inside ? x.values[j] : 0);
        if (transposed && inside) y.values[j] += weight * x.values[i];
      }
    }
  }
}

template <class Own>
Sample conv_sample(DType dtype, const Dims& x, const Dims& w, const Own& options) {
  const std::int64_t channels = std::is_same_v<Own, Options> ? w[1] * options.groups : w[0];
  return sample(
      {batched(random_input(dtype, x)), random_input(dtype, w), random_input(dtype, {channels}, 2)},
      options);
}

Samples conv_samples(const Signature& dtypes) {
  const auto make = [&](const Dims& x, const Dims& w, const Conv2dOptions& options) {
    return conv_sample(dtypes[0], x, w, options);
  };
  Samples all{make({2, 3, 9, 11}, {5, 3, 3, 3}, {.padding = 1}),
              make({3, 20, 7, 7}, {70, 20, 3, 3}, {.padding = 1}),
              make({1, 3, 21, 40}, {8, 3, 7, 7}, {.stride = 2, .padding = 3}),
              make({2, 17, 8, 12}, {9, 17, 1, 1}, {}),
              make({2, 6, 10, 9}, {12, 3, 2, 3}, {{1, 3}, {4, 0}, {3, 2}, 2}),
              make({2, 4, 6, 19}, {8, 1, 3, 3}, {.padding = 1, .groups = 4}),
              make({1, 2, 9, 12}, {2, 1, 2, 3}, {{3, 2}, {2, 1}, {2, 3}, 2}),
              make({2, 0, 3, 3}, {2, 0, 2, 2}, {}),
              make({0, 2, 3, 3}, {2, 2, 1, 1}, {})};
  // A NaN must reach the outputs whose windows hold it, and no others.
  all[0].inputs[0] = with_value(all[0].inputs[0], 21, kNan);
  all[3].inputs.pop_back();
  return all;
}

Samples transposed_samples(const Signature& dtypes) {
  const auto make = [&](const Dims& x, const Dims& w, const Options& options) {
    return conv_sample(dtypes[0], x, w, options);
  };
  Samples all{make({2, 3, 5, 6}, {3, 4, 3, 3}, {.stride = 2, .padding = 1, .output_padding = 1}),
              make({1, 9, 4, 8}, {9, 5, 3, 2}, {.padding = {1, 0}}),
              make({2, 8, 3, 4}, {8, 5, 3, 2}, {{2, 3}, {1, 2}, {3, 0}, {4, 2}, 2}),
              make({1, 2, 1, 2}, {2, 1, 1, 1}, {.stride = 3, .groups = 2}),
              make({0, 2, 3, 3}, {2, 2, 1, 1}, {})};
  all[0].inputs[0] = with_value(all[0].inputs[0], 11, kNan);
  all[1].inputs.pop_back();
  return all;
}

Samples conv_benchmarks(const Signature& dtypes) {
  const auto make = [&](const Dims& x, const Dims& w, const Conv2dOptions& options) {
    return conv_sample(dtypes[0], x, w, options);
  };
  return {make({8, 3, 224, 224}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}),
          make({8, 64, 56, 56}, {64, 64, 3, 3}, {.padding = 1}),
          make({8, 512, 7, 7}, {512, 512, 3, 3}, {.padding = 1}),
          make({8, 256, 56, 56}, {64, 256, 1, 1}, {}),
          make({8, 144, 56, 56}, {144, 1, 3, 3}, {.padding = 1, .groups = 144})};
}

Samples transposed_benchmarks(const Signature& dtypes) {
  return {conv_sample(dtypes[0], {8, 256, 16, 16}, {256, 128, 4, 4},
                      Options{.stride = 2, .padding = 1})};
}

template <class Own>
Operator convolution(const char* name, const char* summary) {
  static constexpr bool kTransposed = std::is_same_v<Own, Options>;
  Operator op{
      .name = name,
      .summary = summary,
      .inputs = {{"x"}, {"w"}, {.name = "bias", .keyed = false, .optional = true}},
      .parameters = {parameter("stride", &Own::stride), parameter("padding", &Own::padding),
                     parameter("dilation", &Own::dilation), parameter("groups", &Own::groups)},
      .make_options = make_options<Own>,
      .signatures = uniform_signatures(kFloats, 3),
      .infer = infer,
      .cost = cost,
      .reference =
          [](Inputs inputs, const void* options, Outputs outputs) {
            reference(kTransposed, inputs, conv_options(kTransposed, options), outputs[0]);
          },
      .error_limit = summation_bound,
      .samples = kTransposed ? transposed_samples : conv_samples,
      .benchmarks = kTransposed ? transposed_benchmarks : conv_benchmarks,
  };
  if constexpr (kTransposed) {
    op.parameters.insert(op.parameters.begin() + 2,
                         parameter("output_padding", &Own::output_padding));
  }
  return op;
}

}  // namespace

Options conv_options(bool transposed, const void* given) {
  if (transposed) return options_of<Options>(given);
  const auto& [stride, padding, dilation, groups] = options_of<Conv2dOptions>(given);
  return {stride, padding, 0, dilation, groups};
}

ConvCall::ConvCall(const Call& call)
    : x(call.input(0)),
      w(call.input(1)),
      bias(call.input(2)),
      transposed(call.op->name == "conv_transpose2d"),
      options(conv_options(transposed, call.option_struct)) {
  const std::string_view layout = transposed ? "Ci, Co / groups" : "Co, Ci / groups";
  const std::int64_t groups = options.groups;
  require(x.rank() == 4 && w.rank() == 4,
          "expected x [B, Ci, H, W] and w [{}, Kh, Kw], got {} and {}", layout, x.shape(),
          w.shape());
  require(groups > 0 && x.shape()[1] % groups == 0 && w.shape()[0] % groups == 0,
          "groups must be positive and divide the channels of x {} and w {}, got {}", x.shape(),
          w.shape(), groups);
  batch = x.shape()[0];
  in_channels = x.shape()[1] / groups;
  out_channels = transposed ? w.shape()[1] : w.shape()[0] / groups;
  require(in_channels == (transposed ? w.shape()[0] / groups : w.shape()[1]),
          "x has {} channels, so with groups = {}, w cannot be {}: it is [{}, Kh, Kw]",
          x.shape()[1], groups, w.shape(), layout);
  element_count({groups, out_channels});
  out_size = {Geometry(x.shape(), w.shape(), options, 2).checked_outputs(transposed, "height"),
              Geometry(x.shape(), w.shape(), options, 3).checked_outputs(transposed, "width")};
  // As the gradient of a conv_transpose2d with a large output padding, conv2d stops short.
  if (!call.outputs.empty()) out_size = {call.output().shape()[2], call.output().shape()[3]};
}

std::int64_t ConvCall::phases() const {
  if (!transposed) return 1;
  return std::min(options.stride.height, out_size.height) *
         std::min(options.stride.width, out_size.width);
}

Correlation ConvCall::phase(std::int64_t index) const {
  const Geometry down(x.shape(), w.shape(), options, 2);
  const Geometry across(x.shape(), w.shape(), options, 3);
  if (!transposed) return {down.whole(out_size.height), across.whole(out_size.width)};
  const std::int64_t in_a_row = std::min(across.stride, out_size.width);
  return {down.phase(out_size.height, index / in_a_row),
          across.phase(out_size.width, index % in_a_row)};
}

std::array<std::int64_t, 5> ConvCall::weight_strides() const {
  const Dims& own = w.strides();
  if (transposed) return {in_channels * own[0], own[1], own[0], own[2], own[3]};
  return {out_channels * own[0], own[0], own[1], own[2], own[3]};
}

std::vector<Operator> conv_operators() {
  return {convolution<Conv2dOptions>(
              "conv2d", "The cross-correlation of zero-padded images [B, Ci, H, W] with kernels"),
          convolution<Options>(
              "conv_transpose2d",
              "The transpose of conv2d: each pixel adds its multiple of the kernel to the result")};
}

}  // namespace stoker::ops
