// Passes of a workgroup over one row, in runs of four. A thread keeps its first HELD runs in
// registers, and reads any others again. The shader defines `read`.
#include "math.glsl"

const int HELD = ALIGNED == 1 ? 4 : 0;

Real4 read(Index first);
Real4 held[max(HELD, 1)];

Index first_of(Index run) { return (run * THREADS + THREAD) * 4; }

void hold_row() {
  [[unroll]] for (int run = 0; run < HELD; ++run) held[run] = read(first_of(run));
}

// `filler` in place of the elements past the row's end.
Real4 inside(Real4 values, Index first, Real filler) {
  return mix(Real4(filler), values, lessThan(ivec4(0, 1, 2, 3), ivec4(min(args.width - first, 4l))));
}

Real total_of(Real4 parts) {
  precise Real total = (parts.x + parts.y) + (parts.z + parts.w);
  return workgroup_sum(total);
}

// Runs `statement` for each of this thread's runs, with its `first` element and its `values`.
#define EACH_RUN(statement)                                    \
  [[unroll]] for (int run = 0; run < HELD; ++run) {            \
    const Index first = first_of(run);                         \
    const Real4 values = held[run];                            \
    if (first < args.width) { statement; }                     \
  }                                                            \
  for (Index run = HELD; first_of(run) < args.width; ++run) {  \
    const Index first = first_of(run);                         \
    const Real4 values = read(first);                          \
    statement;                                                 \
  }
