// causal_conv1d, with vectors along the steps or across the channels, whichever lie side by side.
#include "backends/cpu/families.hpp"
#include "backends/cpu/job.hpp"
#include "backends/cpu/line.hpp"
#include "backends/cpu/simd/state_space.hpp"
#include "ops/state_space.hpp"

namespace stoker::cpu {
namespace {

using Index = std::int64_t;

template <class T>
class CausalConv : public Job {
 public:
  explicit CausalConv(const Call& call) : Job(call), conv_(call) {}

  void run() const {
    const Index across = ceil_div(conv_.channels, tile_channels_);
    const Index down = ceil_div(conv_.steps, tile_steps_);
    const Index grain = grain_for(tile_channels_ * tile_steps_ * conv_.taps);
    parallel_for_each(threads(), conv_.batch * down * across, grain, [&](Index item, int worker) {
      const Corner corner{item / across / down, item % across * tile_channels_,
                          item / across % down * tile_steps_};
      across_channels_ ? convolve_channels(corner, worker) : convolve_steps(corner, worker);
    });
  }

 private:
  struct Corner {
    Index batch;
    Index channel;
    Index step;
  };

  static Line line_of(const Tensor& tensor, int axis, const Corner& from) {
    const Dims& strides = tensor.strides();
    return Line::along(tensor, axis)
        .shifted(from.batch * strides[0] + from.channel * strides[1] + from.step * strides[2]);
  }

  /// From x, or from the history where the step is negative. A line must not cross between them.
  void fetch(int axis, Corner from, Index count, T* to) const {
    if (from.step >= 0) {
      convert(line_of(conv_.x, axis, from), Line::over(to), count);
    } else if (conv_.history.defined()) {
      from.step += conv_.taps - 1;
      convert(line_of(conv_.history, axis, from), Line::over(to), count);
    } else {
      std::fill_n(to, count, T{0});
    }
  }

  /// Leaves `z` and `y` to the caller.
  Convolution<T> prepare(Index channel, Index channels, int worker) const {
    T* w = weights_[worker];
    T* bias = w + conv_.taps * channels;
    for (Index k = 0; k < conv_.taps; ++k) {
      convert(Line::along(conv_.w, 0).from(channel).shifted(k * conv_.w.strides()[1]),
              Line::over(w + k * channels), channels);
    }
    if (conv_.bias.defined()) {
      convert(Line::along(conv_.bias, 0).from(channel), Line::over(bias), channels);
    } else {
      std::fill_n(bias, channels, T{0});
    }
    return {channels, conv_.taps, taps_[worker], w, bias, across_channels_, conv_.silu, nullptr};
  }

  void finish(Convolution<T>& convolution, const Line& out, int worker) const {
    convolution.y = staging_for(out, results_[worker]);
    kernels_.convolve(convolution);
    write(convolution.y, out, convolution.count);
  }

  void convolve_steps(const Corner& corner, int worker) const {
    Convolution<T> convolution = prepare(corner.channel, 1, worker);
    convolution.count = std::min(tile_steps_, conv_.steps - corner.step);
    const Index first = corner.step - (conv_.taps - 1);
    const Index before = std::max<Index>(-first, 0);
    T* z = window_[worker];
    if (before > 0) fetch(2, {corner.batch, corner.channel, first}, before, z);
    fetch(2, {corner.batch, corner.channel, first + before},
          conv_.taps - 1 + convolution.count - before, z + before);
    for (Index k = 0; k < conv_.taps; ++k) taps_[worker][k] = z + k;
    finish(convolution, line_of(conv_.y, 2, corner), worker);
  }

  void convolve_channels(Corner at, int worker) const {
    const Index count = std::min(tile_channels_, conv_.channels - at.channel);
    Convolution<T> convolution = prepare(at.channel, count, worker);
    T** z = taps_[worker];
    for (Index k = 0; k < conv_.taps; ++k) z[k] = window_[worker] + k * tile_channels_;
    const Index first = at.step;
    const Index end = std::min(first + tile_steps_, conv_.steps);
    for (at.step -= conv_.taps - 1; at.step < end; ++at.step) {
      std::rotate(z, z + 1, z + conv_.taps);
      fetch(1, at, count, z[conv_.taps - 1]);
      if (at.step >= first) finish(convolution, line_of(conv_.y, 1, at), worker);
    }
  }

  const StateSpaceKernels<T>& kernels_ = state_space_kernels<T>();
  ops::CausalConvCall conv_;
  bool across_channels_ = conv_.channels > 1 && (conv_.steps < 16 || conv_.x.strides()[1] == 1);
  Index tile_channels_ = across_channels_ ? std::min<Index>(conv_.channels, 512) : 1;
  Index tile_steps_ = std::min<Index>(conv_.steps, across_channels_ ? 128 : 2048);
  PerWorker<T> weights_ = reserve_per_worker<T>((conv_.taps + 1) * tile_channels_);
  PerWorker<T> window_ = reserve_per_worker<T>(conv_.taps * tile_channels_ + tile_steps_);
  PerWorker<T> results_ = reserve_per_worker<T>(std::max(tile_channels_, tile_steps_));
  PerWorker<T*> taps_ = reserve_per_worker<T*>(conv_.taps);
};

}  // namespace

void add_causal_conv(Table& table) {
  add_float_rows<CausalConv>(table, exacting_row("causal_conv1d", "lines"));
}

}  // namespace stoker::cpu
