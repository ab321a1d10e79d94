#pragma once

#include "backends/cuda/kernels/arguments.cuh"

namespace stoker::cuda {

inline constexpr int kMapThreads = 256;
/// The runs that a thread may have in flight. One each does not fill a large GPU's memory bus.
inline constexpr int kMostRuns = 4;

template <int kSlots>
struct ElementwiseArguments {
  void* out;
  const void* inputs[kSlots];
  unsigned long long parameters[2];
  Fault* fault;
  int runs;                 ///< For each thread.
  int tail;                 ///< Elements past the last run, on a walk of one axis.
  Index steps[kSlots + 1];  ///< Between the elements of a run.
  Walk<kSlots + 1> walk;    ///< Over runs.
};

}  // namespace stoker::cuda
