// Attention for every dtype, made for few queries against many keys. WIDTH is a power of two that
// holds both head sizes, in runs of four.
//
// Keys come in rounds that begin at multiples of KEYS, and a hidden key changes no bit, so with one
// split a row's result does not depend on the rows beside it. With several, each workgroup takes a
// part of the keys, and the last one to finish merges the parts in a fixed order.
#include "attention.glsl"

const int KEYS = THREADS / 2;
const int SLICES = THREADS / WIDTH;  // Threads that share a run of the output.
const int AT_ONCE = ALIGNED == 1 ? min(WIDTH / 2, 16) : 1;

shared Real4 queries[ROWS][WIDTH];
shared Real weights[ROWS][KEYS];
shared Real4 by_slice[THREADS];

Real largest[ROWS];
Real total[ROWS];  // This thread's part.
Real4 sums[ROWS];

// Two threads share a key, and take alternate runs.
void weigh_keys(int key, bool live) {
  precise Real4 products[ROWS];
  [[unroll]] for (int r = 0; r < ROWS; ++r) products[r] = Real4(0);
  for (int base = THREAD & 1; base < WIDTH; base += 2 * AT_ONCE) {
    Real4 k[AT_ONCE];
    [[unroll]] for (int n = 0; n < AT_ONCE; ++n) {
      k[n] = read_run(CACHED(K, args.k_strides, key), 4 * (base + 2 * n), live ? args.depth : 0, 1);
    }
    [[unroll]] for (int n = 0; n < AT_ONCE; ++n) {
      [[unroll]] for (int r = 0; r < ROWS; ++r) products[r] = fma(queries[r][base + 2 * n], k[n], products[r]);
    }
  }
  [[unroll]] for (int r = 0; r < ROWS; ++r) {
    precise Real product = (products[r].x + products[r].y) + (products[r].z + products[r].w);
    product += subgroupShuffleXor(product, 1);
    const Real score = holds(window_of(r), key) ? score_of(product, r, key) : -INFINITY;
    const Real raised = workgroup_max(higher(largest[r], score));
    const Real factor = exp_of_score(largest[r] - reference_point(raised));
    const Real weight = weight_of(score, raised);
    precise Real4 shrunk = sums[r] * factor;
    precise Real grown = total[r] * factor + (weight == HIDDEN || (THREAD & 1) == 1 ? 0 : weight);
    sums[r] = shrunk;
    total[r] = grown;
    largest[r] = raised;
    weights[r][THREAD >> 1] = weight;
  }
  barrier();
}

void add_values(int first_key, ivec2 own) {
  const int PER_THREAD = KEYS / SLICES;
  for (int base = 0; base < PER_THREAD; base += AT_ONCE) {
    Real4 v[AT_ONCE];
    [[unroll]] for (int n = 0; n < AT_ONCE; ++n) {
      const int key = first_key + (base + n) * SLICES + THREAD / WIDTH;
      v[n] = read_run(CACHED(V, args.v_strides, key), THREAD % WIDTH * 4, holds(own, key) ? args.value_depth : 0, 1);
    }
    [[unroll]] for (int n = 0; n < AT_ONCE; ++n) {
      [[unroll]] for (int r = 0; r < ROWS; ++r) {
        const Real weight = weights[r][(base + n) * SLICES + THREAD / WIDTH];
        precise Real4 added = fma(Real4(weight), v[n], sums[r]);
        if (weight != HIDDEN) sums[r] = added;
      }
    }
  }
}

void write_row(int r, Real4 sum, Real weight) {
  write_run(ROW_OF(Y, args.y_strides, r), 4 * THREAD, args.value_depth, 1, weight == 0 ? Real4(0) : sum / weight);
}

#ifdef PARTIALS
// A split's result for a row: WIDTH runs of sums, then a run with its maximum and its total.
layout(buffer_reference, buffer_reference_align = 32) coherent buffer Partial { Real4 runs[]; };
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Counter { uint finished; };
shared bool is_last;

Partial partial_of(uint tile, int split, int r) {
  return Partial(address_of(PARTIALS, (Index(tile * args.splits + split) * ROWS + r) * (WIDTH + 2) * 4));
}

void merge_splits(uint tile, int splits) {
  memoryBarrierBuffer();
  barrier();
  if (THREAD == 0) {
    Counter counter = Counter(COUNTERS.address + 4 * tile);
    is_last = atomicAdd(counter.finished, 1) == splits - 1;
    if (is_last) counter.finished = 0;  // Ready for the next dispatch.
  }
  barrier();
  memoryBarrierBuffer();
  if (!is_last || THREAD >= WIDTH) return;
  for (int r = 0; r < rows; ++r) {
    Real highest = -INFINITY;
    for (int i = 0; i < splits; ++i) highest = higher(highest, partial_of(tile, i, r).runs[WIDTH].x);
    Real weight = 0;
    Real4 sum = Real4(0);
    for (int i = 0; i < splits; ++i) {
      const Real4 state = partial_of(tile, i, r).runs[WIDTH];
      const Real factor = exp_of_score(state.x - reference_point(highest));
      weight += factor * state.y;
      sum += factor * partial_of(tile, i, r).runs[THREAD];
    }
    write_row(r, sum, weight);
  }
}
#endif

void main() {
  const uint tile = WORKGROUP / uint(args.splits);
  const int split = int(WORKGROUP % uint(args.splits));
  find_tile(tile);
  [[unroll]] for (int r = 0; r < ROWS; ++r) {
    if (THREAD < WIDTH) queries[r][THREAD] = read_run(ROW_OF(Q, args.q_strides, r), 4 * THREAD, args.depth, 1);
    largest[r] = -INFINITY;
    total[r] = 0;
    sums[r] = Real4(0);
  }

  const ivec2 window = tile_window();
  const int origin = window.x / KEYS * KEYS;
  const int span = max(window.y - origin, 1);
  const int share = ceil_div(span, args.splits * KEYS) * KEYS;
  const int splits = ceil_div(span, share);
  if (split >= splits) return;
  const int first = origin + split * share;
  const ivec2 own = ivec2(max(first, window.x), min(first + share, window.y));
  barrier();
  for (int base = first; base < own.y; base += KEYS) {
    weigh_keys(base + (THREAD >> 1), holds(own, base + (THREAD >> 1)));
    add_values(base, own);
  }

  [[unroll]] for (int r = 0; r < ROWS; ++r) {
    barrier();
    by_slice[THREAD] = sums[r];
    const Real weight = workgroup_sum(total[r]);
    if (THREAD >= WIDTH || r >= rows) continue;
    precise Real4 sum = Real4(0);
    for (int slice = 0; slice < SLICES; ++slice) sum += by_slice[slice * WIDTH + THREAD];
    if (splits == 1) write_row(r, sum, weight);
#ifdef PARTIALS
    if (splits > 1) partial_of(tile, split, r).runs[THREAD] = sum;
    if (splits > 1 && THREAD == 0) partial_of(tile, split, r).runs[WIDTH] = Real4(largest[r], weight, 0, 0);
#endif
  }
#ifdef PARTIALS
  if (splits > 1) merge_splits(tile, splits);
#endif
}
