// One pass of `gpu::ScanPlan`, with the formulas of `ops::ScanBackwardCall`. A block has 32
// channels of 16 states, and a thread two of each: its element i is of channel i / 2 and of state i
// % 2.
#include "backends/cuda/kernels/conv_scan_backward_arguments.cuh"
#include "backends/cuda/kernels/scan.cu"

namespace stoker::cuda {

inline double decay_by(double power) { return exp(power); }

/// Slow decays are multiplied up over many steps, which would add up the hardware's bias.
inline float decay_by(float x) {
  const float series = fmaf(fmaf(fmaf(fmaf(x, 1.0F / 24, 1.0F / 6), x, 0.5F), x, 1), x, 1);
  return fabsf(x) < 1.0F / 16 ? series : two_to_the(x * kLog2E);
}

template <class T, bool kSelective>
class ScanTile {
  using W = Wide<T>;
  using Four = Vector<W, 4>;
  static constexpr int kThreads = 128, kChannels = 32, kStates = 16, kSteps = 16;
  /// The steps whose terms wait in shared memory to be added up.
  static constexpr int kTogether = sizeof(W) == 4 ? 4 : 1;
  /// In f64 a chunk's states would not fit in registers.
  static constexpr int kUnrolled = sizeof(W) == 4 ? kSteps : 1;
  /// From one pair of channels' terms to the next. The padding spreads them over the banks.
  static constexpr int kPitch = kStates / 2 + 1;

 public:
  struct Shared {
    /// Delta, x, g, and then the slope of softplus or else the head's decay.
    Four by_channel[kSteps][kChannels];
    Vector<W, 2> by_state[kSteps][kStates];  ///< b and c.
    /// Two of dx and two of ddt, or else of db and dc.
    Four terms[kTogether][2][kChannels / 2 * kPitch];
  };

  ScanTile(const ScanGradientArguments& args, Shared& shared) : args_(args), shared_(shared) {}

  void run() {
    const int segment = args_.first / args_.segment_steps;
    const int chunks = ceil_div(args_.count, kSteps);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Index at = kSelective ? Index{channel(i)} * args_.states + state(i) : head_;
      a_[i] = exists(i) ? widen(*typed<T>(args_.a, at)) : 0;
    }
    Four h = segment == 0 ? given_state(args_.h0) : checkpoint(segment);
    for (int chunk = 0; chunk < chunks; ++chunk) {
      if (chunk > 0) {
        stage(chunk - 1);
#pragma unroll kUnrolled
        for (int t = 0; t < kSteps; ++t) h = advanced(h, t);
      }
      if (args_.retreats) {
        checkpoint(args_.segments + chunk) = h;
      } else if (chunk > 0 && chunk * kSteps % args_.segment_steps == 0) {
        checkpoint(chunk * kSteps / args_.segment_steps) = h;
      }
    }
    if (!args_.retreats) return;

    const bool last = segment == args_.segments - 1;
    Four q = last ? given_state(args_.gh) : checkpoint(0);
    Four da{};
    for (int chunk = chunks - 1; chunk >= 0; --chunk) retreat(chunk, q, da);
    checkpoint(0) = q;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!exists(i)) continue;
      W& sum = *typed<W>(args_.da_sums, in_state(Index{head_} * args_.batch + batch_, i));
      sum = last ? da[i] : sum + da[i];
      if (segment == 0 && args_.dh0 != nullptr) {
        *typed<T>(args_.dh0, in_state(Index{batch_} * args_.heads + head_, i)) = narrow<T>(q[i]);
      }
    }
  }

 private:
  int channel(int i) const { return channel_tile_ * kChannels + own_channel_ + i / 2; }
  int state(int i) const { return state_tile_ * kStates + own_state_ + i % 2; }
  bool exists(int i) const { return channel(i) < args_.channels && state(i) < args_.states; }
  Index in_state(Index outer, int i) const {
    return (outer * args_.channels + channel(i)) * args_.states + state(i);
  }

  Four given_state(const void* data) const {
    Four values{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (data != nullptr && exists(i))
        values[i] = widen(*typed<T>(data, in_state(Index{batch_} * args_.heads + head_, i)));
    }
    return values;
  }

  /// No other thread touches it.
  Four& checkpoint(int slot) const {
    return *typed<Four>(args_.checkpoints, slot * grid_threads() + grid_thread());
  }

  /// What lies past the end of the pass, or of an axis, is 0.
  void stage(int chunk) {
    constexpr int kChannelLoads = kSteps * kChannels / kThreads;
    constexpr int kStateLoads = kSteps * kStates / kThreads;
    const int steps = args_.count - chunk * kSteps;
    const Index first = Index{batch_} * args_.steps + args_.first + chunk * kSteps;
    const int staged_channel = channel_tile_ * kChannels + threadIdx.x % kChannels;
    const int staged_state = state_tile_ * kStates + threadIdx.x % kStates;
    const int group = head_ / (args_.heads / args_.groups);
    // All loads come first, to wait for memory only once.
    T by_channel[kChannelLoads][3] = {};
    T by_state[kStateLoads][2] = {};
#pragma unroll
    for (int i = 0; i < kChannelLoads; ++i) {
      const int t = (i * kThreads + threadIdx.x) / kChannels;
      if (t >= steps || staged_channel >= args_.channels) continue;
      const Index row = (first + t) * args_.heads + head_;
      const Index at = row * args_.channels + staged_channel;
      by_channel[i][0] = *typed<T>(args_.dt, kSelective ? at : row);
      by_channel[i][1] = *typed<T>(args_.x, at);
      by_channel[i][2] = *typed<T>(args_.g, at);
    }
#pragma unroll
    for (int i = 0; i < kStateLoads; ++i) {
      const int t = (i * kThreads + threadIdx.x) / kStates;
      if (t >= steps || staged_state >= args_.states) continue;
      const Index at = ((first + t) * args_.groups + group) * args_.states + staged_state;
      by_state[i][0] = *typed<T>(args_.b, at);
      by_state[i][1] = *typed<T>(args_.c, at);
    }
    const W head_rate = kSelective ? 0 : widen(*typed<T>(args_.a, head_));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kChannelLoads; ++i) {
      const W dt = widen(by_channel[i][0]);
      const W slope = args_.softplus ? 1 / (1 + exp(-dt)) : W(1);
      shared_.by_channel[(i * kThreads + threadIdx.x) / kChannels][threadIdx.x % kChannels] = {
          args_.softplus ? softplus(dt) : dt, widen(by_channel[i][1]), widen(by_channel[i][2]),
          kSelective ? slope : decay_by(dt * head_rate)};
    }
#pragma unroll
    for (int i = 0; i < kStateLoads; ++i) {
      shared_.by_state[(i * kThreads + threadIdx.x) / kStates][threadIdx.x % kStates] = {
          widen(by_state[i][0]), widen(by_state[i][1])};
    }
    __syncthreads();
  }

  W decay(const Four& step, int i) const {
    return kSelective ? decay_by(step[0] * a_[i]) : step[3];
  }

  Four advanced(Four h, int t) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Four step = shared_.by_channel[t][own_channel_ + i / 2];
      const W driven = step[0] * step[1] * shared_.by_state[t][own_state_ + i % 2][0];
      const W next = fma(decay(step, i), h[i], driven);
      h[i] = exists(i) ? next : 0;
    }
    return h;
  }

  /// `before` and `after` are the states on either side of step t.
  void step_back(int t, const Four& before, const Four& after, Four& q, Four& da) {
    Four of_channels{};
    Four of_states{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!exists(i)) continue;
      const Four step = shared_.by_channel[t][own_channel_ + i / 2];
      const Vector<W, 2> bc = shared_.by_state[t][own_state_ + i % 2];
      q[i] = fma(step[2], bc[1], q[i]);
      const W s = q[i] * bc[0];
      of_states[i % 2] += q[i] * (step[0] * step[1]);
      of_states[2 + i % 2] += step[2] * after[i];
      q[i] *= decay(step, i);
      const W e = q[i] * before[i];
      of_channels[i / 2] += step[0] * s;
      of_channels[2 + i / 2] += fma(step[1], s, e * a_[i]) * (kSelective ? step[3] : W(1));
      da[i] = fma(e, step[0], da[i]);
    }
    const int own = own_channel_ / 2 * kPitch + own_state_ / 2;
    shared_.terms[t % kTogether][0][own] = of_channels;
    shared_.terms[t % kTogether][1][own] = of_states;
  }

  /// For the steps from `first` of the pass. Half of the threads add over the states, for a pair
  /// of channels each, and the others over the channels.
  void add_terms(int first) const {
    const bool of_states = threadIdx.x >= kThreads / 2;
    const int pairs = (of_states ? kStates : kChannels) / 2;
    const int t = threadIdx.x % (kThreads / 2) / pairs;
    const int pair = threadIdx.x % pairs;
    if (t >= kTogether || first + t >= args_.count) return;
    const Four* terms = &shared_.terms[t][of_states][of_states ? pair : pair * kPitch];
    Four total{};
#pragma unroll 8
    for (int k = 0; k < (of_states ? kChannels : kStates) / 2; ++k) {
      const Four term = terms[of_states ? k * kPitch : k];
#pragma unroll
      for (int i = 0; i < 4; ++i) total[i] += term[i];
    }
    const Index row = (Index{batch_} * args_.count + first + t) * args_.heads + head_;
    const int extent = of_states ? args_.states : args_.channels;
    const int place = 2 * pair + (of_states ? state_tile_ * kStates : channel_tile_ * kChannels);
    const Index part =
        of_states ? row * channel_tiles_ + channel_tile_ : row * state_tiles_ + state_tile_;
    W* sums = typed<W>(of_states ? args_.state_sums : args_.channel_sums, part * extent + place);
    const Index half = of_states ? args_.state_half : args_.channel_half;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (place + i % 2 < extent) sums[i / 2 * half + i % 2] = total[i];
    }
  }

  void retreat(int chunk, Four& q, Four& da) {
    Four h[kSteps + 1];
    h[0] = checkpoint(args_.segments + chunk);
    stage(chunk);
#pragma unroll kUnrolled
    for (int t = 0; t < kSteps; ++t) h[t + 1] = advanced(h[t], t);
#pragma unroll kUnrolled
    for (int t = kSteps - 1; t >= 0; --t) {
      if (chunk * kSteps + t < args_.count) step_back(t, h[t], h[t + 1], q, da);
      if (t % kTogether != 0) continue;
      __syncthreads();
      add_terms(chunk * kSteps + t);
      __syncthreads();
    }
  }

  const ScanGradientArguments& args_;
  Shared& shared_;
  const int state_tiles_ = ceil_div(args_.states, kStates);
  const int channel_tiles_ = ceil_div(args_.channels, kChannels);
  const int state_tile_ = blockIdx.x % state_tiles_;
  const int channel_tile_ = blockIdx.x / state_tiles_ % channel_tiles_;
  const int head_ = blockIdx.x / state_tiles_ / channel_tiles_ % args_.heads;
  const int batch_ = blockIdx.x / state_tiles_ / channel_tiles_ / args_.heads;
  const int own_channel_ = threadIdx.x / (kStates / 2) * 2;
  const int own_state_ = threadIdx.x % (kStates / 2) * 2;
  Four a_;
};

template <class T, bool kSelective>
void scan_backward(const ScanGradientArguments& args) {
  __shared__ typename ScanTile<T, kSelective>::Shared shared;
  ScanTile<T, kSelective> tile(args, shared);
  await_inputs();
  tile.run();
}

}  // namespace stoker::cuda
