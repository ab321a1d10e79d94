// The scans one step at a time, with the state in registers. Only one multiply-add of a step waits
// for the step before, so the time goes into issuing instructions and not into that chain.
#include "backends/cuda/kernels/state_space.cuh"

namespace stoker::cuda {

inline float two_to_the(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr float kLog2E = 1.44269504088896341F;

inline double softplus(double x) { return fmax(x, 0.0) + log1p(exp(-fabs(x))); }

/// log(1 + e) is 2 atanh(s), whose series needs no branch, so that several can interleave.
inline float softplus(float x) {
  const float e = two_to_the(-fabsf(x) * kLog2E);
  const float s = __fdividef(e, 2 + e);
  float series = 0;
#pragma unroll
  for (int k = 13; k > 0; k -= 2) series = fmaf(series, s * s, 2.0F / k);
  return fmaf(series, s, fmaxf(x, 0));
}

/// A warp takes a channel, and each lane kHeld of its states.
template <class T, int kHeld, bool kSelective>
void scan_recurrent(const ScanArguments& args) {
  using W = Wide<T>;
  // The steps whose inputs are loaded together, to wait for memory only once.
  constexpr int kAhead = kHeld <= 4 ? 4 : 1;
  struct Inputs {
    T x, dt, b[kHeld], c[kHeld];
  };
  await_inputs();
  const Index count = args.batch * args.heads * args.channels;
  for (Index item = grid_thread() / 32; item < count; item += grid_threads() / 32) {
    const Index channel = item % args.channels;
    const Index head = item / args.channels % args.heads;
    const Index batch = item / args.channels / args.heads;
    const Index group = head / (args.heads / args.groups);
    const auto for_each_state = [&](const auto& visit) {
#pragma unroll(kHeld <= 16 ? kHeld : 1)
      for (int i = 0; i < kHeld; ++i) {
        if (const int state = 32 * i + lane(); state < args.states) visit(i, state);
      }
    };
    W h[kHeld];
    W a[kSelective ? kHeld : 1] = {};
    for_each_state([&](int i, int state) {
      h[i] = element_or_zero<T>(args.h0, batch, head, channel, state);
      a[kSelective ? i : 0] = widen(*element<T>(args.a, batch, head, channel, state));
    });
    for (Index first = 0; first < args.steps; first += kAhead) {
      Inputs ahead[kAhead];
#pragma unroll
      for (int k = 0; k < kAhead; ++k) {
        if (first + k >= args.steps) break;
        ahead[k].x = *element<T>(args.x, batch, first + k, head, channel);
        ahead[k].dt = *element<T>(args.dt, batch, first + k, head, channel);
        for_each_state([&](int i, int state) {
          ahead[k].b[i] = *element<T>(args.b, batch, first + k, group, state);
          ahead[k].c[i] = *element<T>(args.c, batch, first + k, group, state);
        });
      }
#pragma unroll
      for (int k = 0; k < kAhead; ++k) {
        if (first + k >= args.steps) break;
        const W delta =
            kSelective && args.softplus ? softplus(widen(ahead[k].dt)) : widen(ahead[k].dt);
        const W drive = delta * widen(ahead[k].x);
        const W head_decay = kSelective ? 0 : exp(delta * a[0]);
        W sum = 0;
        for_each_state([&](int i, int) {
          const W decay = kSelective ? exp(delta * a[kSelective ? i : 0]) : head_decay;
          h[i] = fma(decay, h[i], drive * widen(ahead[k].b[i]));
          sum = fma(h[i], widen(ahead[k].c[i]), sum);
        });
        sum = warp_reduce(sum, Sum{});
        if (lane() == 0) *element<T>(args.y, batch, first + k, head, channel) = narrow<T>(sum);
      }
    }
    for_each_state([&](int i, int state) {
      *element<T>(args.h, batch, head, channel, state) = narrow<T>(h[i]);
    });
  }
}

/// selective_scan on 16 channels of 16 states, two states a thread. What threads share is worked
/// out once and passes through shared memory, 32 steps at a time, while the next 32 are loaded.
template <class T>
void scan_staged(const ScanArguments& args) {
  constexpr int kWidth = 16;
  constexpr int kSteps = 32;
  constexpr int kThreads = 128;
  constexpr int kRows = kThreads / kWidth;  // The steps that are staged side by side.
  constexpr int kShare = kSteps / kRows;
  __shared__ Vector<float, 2> delta_and_drive[kSteps][kWidth];
  __shared__ __align__(16) Vector<float, 2> b_and_c[kSteps][kWidth];
  __shared__ __align__(16) float partial_sums[kSteps][kThreads];

  // A thread stages one column, which is a channel and a state, and scans another channel.
  const int column = threadIdx.x % kWidth;
  const int row = threadIdx.x / kWidth;
  const int own = threadIdx.x / 8;
  const int state = threadIdx.x % 8 * 2;
  const Index tiles = ceil_div<Index>(args.channels, kWidth);
  await_inputs();
  for (Index tile = blockIdx.x; tile < args.batch * tiles; tile += gridDim.x) {
    const Index batch = tile / tiles;
    const Index first_channel = tile % tiles * kWidth;
    // Threads past the last channel repeat it, and write nothing.
    const Index staged = min(first_channel + column, args.channels - 1);
    const Index scanned = min(first_channel + own, args.channels - 1);
    const T* x = element<T>(args.x, batch, 0, 0, staged);
    const T* dt = element<T>(args.dt, batch, 0, 0, staged);
    const T* b = element<T>(args.b, batch, 0, 0, column);
    const T* c = element<T>(args.c, batch, 0, 0, column);
    T* y = element<T>(args.y, batch, 0, 0, staged);

    T next[kShare][4];
    const auto fetch = [&](Index first) {
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        const Index t = min(first + row + i * kRows, args.steps - 1);
        next[i][0] = x[t * args.x.strides[1]];
        next[i][1] = dt[t * args.dt.strides[1]];
        next[i][2] = b[t * args.b.strides[1]];
        next[i][3] = c[t * args.c.strides[1]];
      }
    };
    if (args.steps > 0) fetch(0);
    float h[2];
    float rate[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      h[i] = element_or_zero<T>(args.h0, batch, 0, scanned, state + i);
      rate[i] = widen(*element<T>(args.a, 0, 0, scanned, state + i)) * kLog2E;
    }
    const auto advance = [&](int t) {
      const Vector<float, 2> step = delta_and_drive[t][own];
      const Vector<float, 4> bc = load<4>(&b_and_c[t][state][0]);
      h[0] = fmaf(two_to_the(step[0] * rate[0]), h[0], step[1] * bc[0]);
      h[1] = fmaf(two_to_the(step[0] * rate[1]), h[1], step[1] * bc[2]);
      return fmaf(h[0], bc[1], h[1] * bc[3]);
    };

    for (Index first = 0; first < args.steps; first += kSteps) {
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        const float inputs[]{widen(next[i][0]), widen(next[i][1]), widen(next[i][2]),
                             widen(next[i][3])};
        const float softened = softplus(inputs[1]);
        const float delta = args.softplus ? softened : inputs[1];
        delta_and_drive[row + i * kRows][column] = {delta, delta * inputs[0]};
        b_and_c[row + i * kRows][column] = {inputs[2], inputs[3]};
      }
      __syncthreads();
      fetch(first + kSteps);
      if (first + kSteps <= args.steps) {
        // Loads are not moved above stores to shared memory, so those wait until the end.
        float sums[kSteps];
#pragma unroll
        for (int t = 0; t < kSteps; ++t) sums[t] = advance(t);
#pragma unroll
        for (int t = 0; t < kSteps; ++t) partial_sums[t][threadIdx.x] = sums[t];
      } else {
        for (int t = 0; t < int(args.steps - first); ++t) partial_sums[t][threadIdx.x] = advance(t);
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kShare; ++i) {
        const Index t = first + row + i * kRows;
        const Vector<float, 8> p = load<8>(&partial_sums[row + i * kRows][column * 8]);
        const float sum = ((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + (p[6] + p[7]));
        if (t < args.steps && first_channel + column == staged)
          y[t * args.y.strides[1]] = narrow<T>(sum);
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (first_channel + own == scanned)
        *element<T>(args.h, batch, 0, scanned, state + i) = narrow<T>(h[i]);
    }
  }
}

}  // namespace stoker::cuda
