// The gradients of convolutions whose groups have too few channels to fill the tiles of a product:
// depthwise ones, and the first layer of an image model. Vectors run along whole planes instead.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/matmul/blocked.hpp"
#include "backends/cpu/parts.hpp"
#include "backends/cpu/simd/state_space.hpp"
#include "backends/cpu/simd/strips.hpp"
#include "ops/conv_backward.hpp"

namespace stoker::cpu {

inline constexpr std::int64_t kFewChannels = 4;

/// conv_transpose2d with no bias, in f32. A task copies a band of rows of its input with a border
/// of zeros, in which every tap of every phase is a constant offset.
class TransposedPlanes : public Job {
  using Index = std::int64_t;

 public:
  explicit TransposedPlanes(const Call& call) : Job(call), conv_(call), y_(call.output()) {}

  static experimental::Decline supports(const Call& call) {
    const ops::ConvCall conv(call);
    if (conv.out_channels > kFewChannels) return "a group of x has more than 4 channels";
    const Reach down(conv, 2);
    const Reach across(conv, 3);
    const bool fits =
        std::max({down.extra, across.extra, across.outputs, conv.in_channels}) <= 4096 &&
        conv.in_channels * (down.extra + 1) * (across.extra + across.outputs) <= 4 * kCached;
    return fits ? nullptr : "what one row of x meets does not fit the cache";
  }

  void run() const {
    const Index bands = ceil_div(down_.outputs, band_);
    parallel_for_each(threads(), conv_.batch * conv_.options.groups * bands,
                      grain_for(conv_.in_channels * plane_), [&](Index task, int worker) {
                        compute(task / bands, task % bands * band_, worker);
                      });
  }

 private:
  static constexpr Index kCached = 1 << 17;  ///< Floats, in L2.

  /// On one axis, output o of any phase meets only inputs from o + `least` to that plus `extra`.
  struct Reach {
    Reach(const ops::ConvCall& conv, int axis) {
      const auto own = axis == 2 ? &HeightWidth::height : &HeightWidth::width;
      const Index stride = conv.options.stride.*own;
      const Index padding = conv.options.padding.*own;
      outputs = ceil_div(conv.out_size.*own, stride);
      least = padding / stride -
              ceil_div((conv.w.shape()[axis] - 1) * conv.options.dilation.*own, stride);
      extra = ceil_div(padding, stride) - least;
    }

    Index outputs, least, extra;
  };

  void copy_band(Index image_group, Index first, float* planes) const {
    const Index height = conv_.x.shape()[2];
    const Index width = conv_.x.shape()[3];
    const Index top = first + down_.least;
    const Index left = std::max<Index>(across_.least, 0);
    const Index columns = std::min(width, across_.least + pitch_) - left;
    std::fill_n(planes, conv_.in_channels * plane_ + kOverrun, 0);
    for (Index channel = 0; channel < conv_.in_channels && columns > 0; ++channel) {
      const Line x =
          flat(conv_.x).from((image_group * conv_.in_channels + channel) * height * width + left);
      for (Index row = std::max<Index>(top, 0); row < std::min(height, top + band_ + down_.extra);
           ++row) {
        convert(x.from(row * width),
                Line::over(planes + channel * plane_ + (row - top) * pitch_ + left - across_.least),
                columns);
      }
    }
  }

  void compute(Index image_group, Index first, int worker) const {
    copy_band(image_group, first, planes_[worker]);
    const float* w = read(flat(conv_.w).from(image_group % conv_.options.groups * group_weights_),
                          group_weights_, w_[worker]);
    const Index height = conv_.out_size.height;
    const Index width = conv_.out_size.width;
    for (Index i = 0; i < conv_.phases() * conv_.out_channels; ++i) {
      const ops::Correlation phase = conv_.phase(i / conv_.out_channels);
      const auto& [down, across] = phase;
      const Index channel = i % conv_.out_channels;
      const Index rows = std::min(band_, down.outputs - first);
      if (rows <= 0) continue;
      kernels_.correlate(planes_[worker], list_taps(phase, w + channel * taps_, worker),
                         weights_[worker], 0, sums_[worker],
                         round_up((rows - 1) * pitch_ + across.outputs, kOverrun));
      const Index row = (image_group * conv_.out_channels + channel) * height + down.first_output +
                        first * down.output_step;
      const Line y{flat(y_).from(row * width + across.first_output).data, y_.dtype(),
                   across.output_step};
      write_rows({Line::over(sums_[worker]), pitch_}, {y, down.output_step * width}, rows,
                 across.outputs);
    }
  }

  /// Also puts the weight of each offset in `weights_`.
  std::span<const Index> list_taps(const ops::Correlation& phase, const float* w,
                                   int worker) const {
    const auto& [down, across] = phase;
    std::size_t count = 0;
    for (Index channel = 0; channel < conv_.in_channels;
         ++channel, w += conv_.out_channels * taps_) {
      for (Index ky = 0; ky < down.taps; ++ky) {
        for (Index kx = 0; kx < across.taps; ++kx, ++count) {
          offsets_[worker][count] = channel * plane_ +
                                    (down.origin + ky * down.dilation - down_.least) * pitch_ +
                                    across.origin + kx * across.dilation - across_.least;
          weights_[worker][count] = w[(down.first_tap + ky * down.tap_step) * conv_.w.shape()[3] +
                                      across.first_tap + kx * across.tap_step];
        }
      }
    }
    return {offsets_[worker], count};
  }

  /// Sums are made for whole rows of the band and in multiples of this. The rest are dropped.
  static constexpr Index kOverrun = 64;

  ops::ConvCall conv_;
  const Tensor& y_;
  const StripKernels& kernels_ = strip_kernels();
  Reach down_{conv_, 2};
  Reach across_{conv_, 3};
  Index pitch_ = across_.outputs + across_.extra;
  Index band_ =
      even_blocks(down_.outputs,
                  std::max<Index>(kCached / (conv_.in_channels + 1) / pitch_ - down_.extra, 1), 1);
  Index plane_ = (band_ + down_.extra) * pitch_;
  Index taps_ = conv_.w.shape()[2] * conv_.w.shape()[3];
  Index group_weights_ = conv_.in_channels * conv_.out_channels * taps_;
  PerWorker<float> planes_ = reserve_per_worker<float>(conv_.in_channels * plane_ + kOverrun);
  PerWorker<float> sums_ = reserve_per_worker<float>(band_ * pitch_ + kOverrun);
  PerWorker<float> w_ = reserve_per_worker<float>(group_weights_);
  PerWorker<float> weights_ = reserve_per_worker<float>(conv_.in_channels * taps_);
  PerWorker<Index> offsets_ = reserve_per_worker<Index>(conv_.in_channels * taps_);
};

/// A weight's gradient as dot products, of each coarse plane with what each tap meets.
template <class T>
class PlaneDots : ops::PixelSum, public Job {
  using Index = std::int64_t;

 public:
  explicit PlaneDots(const Call& call)
      : PixelSum(ops::ConvBackwardCall(call).weight()), Job(call) {}

  void run() const {
    parallel_for_each(
        threads(), groups * channels, grain_for(pixels() * taps_), [&](Index channel, int worker) {
          double* totals = totals_[worker];
          std::fill_n(totals, rows * taps_, 0);
          for (Index image = 0; image < batch; ++image) add_image(image, channel, worker);
          for (Index row = 0; row < rows; ++row) {
            const Index first =
                ((channel / channels * rows + row) * channels + channel % channels) * taps_;
            write(totals + row * taps_, flat(out).from(first), taps_);
          }
        });
  }

 private:
  /// The outputs at which a tap is not in the padding, and the input that it meets at the first.
  struct Inside {
    Inside(const ops::ConvAxis& axis, Index tap) : input(axis.origin + tap * axis.dilation) {
      first = ceil_div(std::max<Index>(-input, 0), axis.stride);
      count =
          std::min(axis.outputs, ceil_div(std::max<Index>(axis.inputs - input, 0), axis.stride)) -
          first;
      input += first * axis.stride;
    }

    Index input, first, count;
  };

  void add_image(Index image, Index channel, int worker) const {
    constexpr Index kSize = sizeof(T);
    const auto& [down, across] = geometry;
    const Index plane = geometry.pixels();
    const T* source = read(flat(fine).from((image * groups * channels + channel) * fine_plane_),
                           fine_plane_, fine_[worker]);
    const T* own_rows =
        read(flat(coarse).from((image * groups + channel / channels) * rows * plane), rows * plane,
             coarse_[worker]);
    T* met = met_[worker];
    for (Index tap = 0; tap < taps_; ++tap) {
      const Inside y(down, tap / across.taps);
      const Inside x(across, tap % across.taps);
      if (y.count < down.outputs || x.count < across.outputs) std::fill_n(met, plane, T{0});
      if (y.count > 0 && x.count > 0) {
        strip_kernels().gather(
            {Line::over(source + y.input * across.inputs + x.input).data,
             down.stride * across.inputs * kSize},
            across.stride,
            {Line::over(met + y.first * across.outputs + x.first).data, across.outputs * kSize},
            y.count, x.count, kSize);
      }
      for (Index row = 0; row < rows; ++row) {
        totals_[worker][row * taps_ + tap] +=
            state_space_kernels<T>().dot(own_rows + row * plane, met, plane);
      }
    }
  }

  Index taps_ = geometry.taps();
  Index fine_plane_ = geometry.down.inputs * geometry.across.inputs;
  PerWorker<T> fine_ = reserve_per_worker<T>(fine_plane_);
  PerWorker<T> coarse_ = reserve_per_worker<T>(rows * geometry.pixels());
  PerWorker<T> met_ = reserve_per_worker<T>(geometry.pixels());
  PerWorker<double> totals_ = reserve_per_worker<double>(rows * taps_);
};

}  // namespace stoker::cpu
