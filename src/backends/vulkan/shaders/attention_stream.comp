// Attention for every dtype, made for few queries against many keys. WIDTH is a power of two that
// holds both head sizes, in runs of four.
//
// Keys come in rounds that begin at multiples of KEYS, and a hidden key changes no bit, so with one
// split a row's result does not depend on the rows beside it.
#include "attention_splits.glsl"

const int KEYS = THREADS / 2;
const int SLICES = THREADS / WIDTH;  // Threads that share a run of the output.
const int AT_ONCE = ALIGNED == 1 ? min(WIDTH / 2, 16) : 1;

shared Real4 queries[ROWS][WIDTH];
shared Real weights[ROWS][KEYS];
shared Real4 by_slice[THREADS];
#ifdef TABLE
shared ivec2 slots[KEYS];
#endif

Real largest[ROWS];
Real total[ROWS];  // This thread's part.
Real4 sums[ROWS];

// Two threads share a key, and take alternate runs.
void weigh_keys(int key, bool live) {
  const ivec2 slot = slot_of(key, live);
#ifdef TABLE
  barrier();
  if ((THREAD & 1) == 0) slots[THREAD >> 1] = slot;
#endif
  precise Real4 products[ROWS];
  [[unroll]] for (int r = 0; r < ROWS; ++r) products[r] = Real4(0);
  for (int base = THREAD & 1; base < WIDTH; base += 2 * AT_ONCE) {
    Real4 k[AT_ONCE];
    [[unroll]] for (int n = 0; n < AT_ONCE; ++n) {
      k[n] = read_run(CACHED(K, args.k_strides, slot), 4 * (base + 2 * n), is_live(slot) ? args.depth : 0, 1);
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
#ifdef TABLE
      const ivec2 slot = slots[key - first_key];
#else
      const ivec2 slot = slot_of(key, holds(own, key));
#endif
      v[n] = read_run(CACHED(V, args.v_strides, slot), THREAD % WIDTH * 4, is_live(slot) ? args.value_depth : 0, 1);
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

void main() {
  find_tile(TILE);
  [[unroll]] for (int r = 0; r < ROWS; ++r) {
    if (THREAD < WIDTH) queries[r][THREAD] = read_run(ROW_OF(Q, args.q_strides, r), 4 * THREAD, args.depth, 1);
    largest[r] = -INFINITY;
    total[r] = 0;
    sums[r] = Real4(0);
  }

  const ivec2 window = tile_window();
  const ivec2 share = take_share(window, window.x / KEYS * KEYS, KEYS, KEYS);
  if (SPLIT >= splits) return;
  const ivec2 own = ivec2(max(share.x, window.x), share.y);
  barrier();
  FOR_EACH_ROUND(base, share, KEYS) {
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
    finish_run(r, THREAD, sum, largest[r], weight);
  }
  merge_splits();
}
