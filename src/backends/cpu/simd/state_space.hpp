#pragma once

#include <cstdint>

namespace stoker::cpu {

/// One step of a scan on some channels of one head. `y` may be `x` or `delta`.
template <class T>
struct ScanStep {
  std::int64_t channels;
  std::int64_t states;
  const T* x;
  const T* delta;  ///< [channels] if the scan is selective, else one.
  const T* a;      ///< [channels, states] if the scan is selective, else one.
  const T* b;
  const T* c;
  T* h;  ///< [channels, states]
  T* y;
};

inline constexpr std::int64_t kChunkSteps = 32;

/// Up to that many steps, to be gone through backwards. `ops::ScanBackwardCall` has the formulas.
/// Operands are as in `ScanStep`, with a row for each step, and a gradient is as its operand.
template <class T>
struct ScanChunk {
  std::int64_t steps;
  std::int64_t channels;
  std::int64_t states;
  const T *x, *delta, *a, *b, *c, *g;
  T* h;  ///< Before the first step.
  T* q;  ///< The gradient of the state after the last step, which becomes that of `h`.
  T *dx, *ddelta;
  T* da;  ///< Always [channels, states]. It is added to.
  T *db, *dc;
};

/// y[i] = bias + the sum over the taps k of w[k] * z[k][i].
template <class T>
struct Convolution {
  std::int64_t count;
  std::int64_t taps;
  const T* const* z;
  const T* w;
  const T* bias;
  bool across_channels;  ///< Each i has weights of its own: w is [taps, count] and bias [count].
  bool silu;
  T* y;
};

/// An element's bits do not depend on its place in a call, or on how many came with it.
template <class T>
struct StateSpaceKernels {
  void (*step_selective)(const ScanStep<T>& step);
  void (*step_head)(const ScanStep<T>& step);
  void (*softplus)(const T* x, T* y, std::int64_t count);
  void (*convolve)(const Convolution<T>& convolution);
  /// Multiplies row r of `x` by scales[r * scale_stride]. `width` is a multiple of 16.
  void (*scale_rows)(T* x, std::int64_t rows, std::int64_t width, const T* scales,
                     std::int64_t scale_stride);

  void (*retreat_selective)(const ScanChunk<T>& chunk);
  void (*retreat_head)(const ScanChunk<T>& chunk);
  /// Each multiplies `g` by the function's derivative at `x`.
  void (*through_softplus)(const T* x, T* g, std::int64_t count);
  void (*through_silu)(const T* x, T* g, std::int64_t count);
  T (*dot)(const T* x, const T* y, std::int64_t count);
};

template <class T>
const StateSpaceKernels<T>& state_space_kernels();

}  // namespace stoker::cpu
