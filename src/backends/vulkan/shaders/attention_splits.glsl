// How the workgroups of a tile share its keys. If there is more than one, each leaves its rows'
// states in PARTIALS, and the last one to finish merges them in a fixed order. A state is
// VALUE_RUNS runs of weighted sums, then a run that begins with the softmax's origin and its total.
#include "attention.glsl"

#define TILE (WORKGROUP / uint(args.splits))
#define SPLIT int(WORKGROUP % uint(args.splits))

int splits;  // That have keys.

// This workgroup's keys. Shares begin at `origin`, and are multiples of `step`.
ivec2 take_share(ivec2 window, int origin, int step, int least) {
  const int span = max(window.y - origin, 1);
  const int share = max(ceil_div(span, args.splits * step) * step, least);
  splits = ceil_div(span, share);
  const int first = origin + SPLIT * share;
  return ivec2(first, min(first + share, window.y));
}

void write_result(int row, int run, Real4 sum, Real origin, Real total) {
  write_run(ROW_OF(Y, args.y_strides, row), 4 * run, VALUE_SIZE, 1, total == 0 ? Real4(0) : sum / total);
  if (run == 0) write_lse(row, origin, total);
}

#ifdef PARTIALS
layout(buffer_reference, buffer_reference_align = DOUBLE == 1 ? 32 : 16) coherent buffer State { Real4 runs[]; };
#include "last_to_finish.glsl"

State state_of(int split, int row) {
  return State(address_of(PARTIALS, (Index(TILE * args.splits + split) * args.state_rows + row) * (VALUE_RUNS + 1) * 4));
}

void merge_run(int row, int run) {
  const int AT_ONCE = 16;
  Real origin = -INFINITY;
  Real total = 0;
  Real4 sum = Real4(0);
  for (int first = 0; first < splits; first += AT_ONCE) {
    Real4 softmaxes[AT_ONCE];
    Real4 parts[AT_ONCE];
    [[unroll]] for (int i = 0; i < AT_ONCE; ++i) {
      State state = state_of(min(first + i, splits - 1), row);
      softmaxes[i] = state.runs[VALUE_RUNS];
      parts[i] = state.runs[run];
    }
    [[unroll]] for (int i = 0; i < AT_ONCE; ++i) {
      if (first + i >= splits) continue;
      const Real raised = higher(origin, softmaxes[i].x);
      const Real shrink = exp_of_score(origin - reference_point(raised));
      const Real weight = exp_of_score(softmaxes[i].x - reference_point(raised));
      origin = raised;
      total = total * shrink + weight * softmaxes[i].y;
      sum = sum * shrink + weight * parts[i];
    }
  }
  write_result(row, run, sum, origin, total);
}
#endif

// Hands on one run of a row.
void finish_run(int row, int run, Real4 sum, Real origin, Real total) {
#ifdef PARTIALS
  if (splits > 1) {
    state_of(SPLIT, row).runs[run] = sum;
    if (run == 0) state_of(SPLIT, row).runs[VALUE_RUNS] = Real4(origin, total, 0, 0);
    return;
  }
#endif
  write_result(row, run, sum, origin, total);
}

// Every thread must call it, last of all.
void merge_splits() {
#ifdef PARTIALS
  if (splits == 1 || !is_last_to_finish(TILE, splits)) return;
  for (int e = THREAD; e < rows * VALUE_RUNS; e += THREADS) merge_run(e / VALUE_RUNS, e % VALUE_RUNS);
#endif
}
