#include <algorithm>

#include "backends/cpu/families.hpp"
#include "backends/cpu/matmul/blocked.hpp"
#include "backends/cpu/simd/strips.hpp"
#include "ops/conv.hpp"

namespace stoker::cpu {
namespace {

using ops::ConvCall;

/// conv2d with one input channel a group, which gives a product nothing to share. Each plane is
/// padded and cut by the strides into parts, in which every tap is a constant offset.
class Depthwise : public Job {
 public:
  explicit Depthwise(const Call& call) : Job(call), conv_(call), y_(call.output()) {}

  static experimental::Decline supports(const Call& call) {
    constexpr std::int64_t kMost = 2048;
    const ConvCall conv(call);
    const auto& [stride, padding, unused, dilation, groups] = conv.options;
    if (conv.in_channels != 1 || conv.out_channels > 4) return "the convolution is not depthwise";
    const bool fits = std::max(stride.height, stride.width) <= 4 &&
                      conv.x.shape()[2] + 2 * padding.height <= kMost &&
                      conv.x.shape()[3] + 2 * padding.width <= kMost;
    return fits ? nullptr : "it takes strides up to 4, and padded images up to 2048 a side";
  }

  void run() const {
    const auto& [down, across] = phase_;
    for (std::int64_t tap = 0; tap < phase_.taps(); ++tap) {
      offsets_[tap] =
          place_of(tap / across.taps * down.dilation, tap % across.taps * across.dilation);
    }
    const auto run_planes = [&](std::int64_t begin, std::int64_t end, int worker) {
      std::fill_n(parts_[worker], padded_size_, 0);
      for (std::int64_t plane = begin; plane < end; ++plane) compute(plane, worker);
    };
    parallel_for(threads(), conv_.batch * conv_.options.groups, 4 * grain_for(padded_size_),
                 run_planes);
  }

 private:
  /// Of an element of the padded plane.
  [[nodiscard]] std::int64_t place_of(std::int64_t row, std::int64_t column) const {
    const auto& [down, across] = phase_;
    const std::int64_t part = row % down.stride * across.stride + column % across.stride;
    return (part * part_rows_ + row / down.stride) * pitch_ + column / across.stride;
  }

  static Line elements(const Tensor& tensor) {
    return {static_cast<std::byte*>(tensor.data()), tensor.dtype()};
  }

  void compute(std::int64_t plane, int worker) const {
    const auto& [down, across] = phase_;
    const std::int64_t size = down.inputs * across.inputs;
    const float* x = read(elements(conv_.x).from(plane * size), size, widened_[worker]);
    for (std::int64_t row = 0; row < std::min(down.stride, down.inputs); ++row) {
      for (std::int64_t column = 0; column < std::min(across.stride, across.inputs); ++column) {
        const float* part = parts_[worker] + place_of(row - down.origin, column - across.origin);
        kernels_.gather(
            {Line::over(x + row * across.inputs + column).data, 4 * down.stride * across.inputs},
            across.stride, {Line::over(part).data, 4 * pitch_},
            ceil_div(down.inputs - row, down.stride),
            ceil_div(across.inputs - column, across.stride), 4);
      }
    }
    for (std::int64_t out = plane * conv_.out_channels; out < (plane + 1) * conv_.out_channels;
         ++out) {
      const std::int64_t channel = out % y_.shape()[1];
      const std::int64_t taps = phase_.taps();
      kernels_.correlate(parts_[worker], {offsets_, offsets_ + taps},
                         read(elements(conv_.w).from(channel * taps), taps, weights_[worker]),
                         conv_.bias.defined() ? element<float>(elements(conv_.bias), channel) : 0,
                         sums_[worker], sum_count_);
      write_rows({Line::over(sums_[worker]), pitch_},
                 {elements(y_).from(out * phase_.pixels()), across.outputs}, down.outputs,
                 across.outputs);
    }
  }

  ConvCall conv_;
  const Tensor& y_;
  ops::Correlation phase_ = conv_.phase(0);
  const StripKernels& kernels_ = strip_kernels();
  std::int64_t part_rows_ =
      ceil_div(phase_.down.inputs - 2 * phase_.down.origin, phase_.down.stride);
  std::int64_t pitch_ =
      ceil_div(phase_.across.inputs - 2 * phase_.across.origin, phase_.across.stride);
  /// The sums are made for whole rows of a part, and those past the result's width are dropped.
  std::int64_t sum_count_ =
      round_up((phase_.down.outputs - 1) * pitch_ + phase_.across.outputs, 64);
  std::int64_t padded_size_ = phase_.down.stride * phase_.across.stride * part_rows_ * pitch_ + 64;
  std::int64_t* offsets_ = reserve<std::int64_t>(phase_.taps());
  PerWorker<float> weights_ = reserve_per_worker<float>(phase_.taps());
  PerWorker<float> widened_ = reserve_per_worker<float>(phase_.down.inputs * phase_.across.inputs);
  PerWorker<float> parts_ = reserve_per_worker<float>(padded_size_);
  PerWorker<float> sums_ = reserve_per_worker<float>(sum_count_);
};

}  // namespace

void add_depthwise(Table& table) {
  Kernel depthwise = with_job<Depthwise>(exacting_row("conv2d", "depthwise"));
  depthwise.layouts = Layouts::dense;
  depthwise.efficiency = {.compute = 4, .memory = 4};  // It wins even through dense copies.
  depthwise.supports = Depthwise::supports;
  add_rows(table, depthwise, computes_in<float>);
}

}  // namespace stoker::cpu
