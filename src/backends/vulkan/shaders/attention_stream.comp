// Attention for every dtype, made for few queries against many keys. WIDTH is a power of two that
// holds both head sizes, in runs of four.
//
// Keys come in rounds that begin at multiples of KEYS, and a hidden key changes no bit, so with one
// split a row's result does not depend on the rows beside it.
#include "attention_splits.glsl"

const int KEYS = THREADS / 2;
const int SLICES = THREADS / WIDTH;  // Threads that share a run of the output.
const int AT_ONCE = ALIGNED == 1 ? min(WIDTH / 2, 16) : 1;
// A team of lanes reads neighbouring runs of a key. It has a key for every two of them.
const int LANES = min(SUBGROUP, 8);
const int TEAM_KEYS = LANES / 2;

shared Real4 queries[ROWS][WIDTH];
shared Real weights[ROWS][KEYS];
shared Real4 by_slice[THREADS];
#ifdef TABLE
shared ivec2 slots[KEYS];
#endif

Real4 own_queries[ROWS];
Real largest[ROWS];
Real total[ROWS];  // This thread's part.
Real4 sums[ROWS];

// Without a table, a key that is not live can read one that is, which spares its loads a condition.
#ifdef TABLE
#define READ_CACHED(operand, strides, key, column, width) \
  read_run(CACHED(operand, strides, slots[key]), column, is_live(slots[key]) ? width : 0, 1)
#else
#define READ_CACHED(operand, strides, key, column, width) \
  read_run(CACHED(operand, strides, ivec2(batch, clamp(base + key, own.x, own.y - 1))), column, width, 1)
#endif

void weigh_keys(int base, ivec2 own) {
  const int RUNS = max(AT_ONCE / TEAM_KEYS, 1);
  const int lane = int(uint(THREAD) % LANES);
  const int key = base + (THREAD >> 1);
  precise Real products[ROWS][TEAM_KEYS];
  EACH(r, ROWS) EACH(j, TEAM_KEYS) products[r][j] = 0;
  for (int first = 0; first < WIDTH; first += LANES * RUNS) {
    Real4 k[TEAM_KEYS][RUNS];
    EACH(j, TEAM_KEYS) EACH(n, RUNS) {
      const int place = int(uint(THREAD) / LANES) * TEAM_KEYS + j;
      k[j][n] = READ_CACHED(K, args.k_strides, place, 4 * (first + n * LANES + lane), KEY_SIZE);
    }
    // Not before, so that the keys need not wait for the queries.
    if (first == 0) {
      EACH(r, ROWS) if (THREAD < WIDTH) queries[r][THREAD] = own_queries[r];
      barrier();
    }
    EACH(n, RUNS) EACH(r, ROWS) {
      const Real4 query = queries[r][first + n * LANES + lane];
      EACH(i, 4) EACH(j, TEAM_KEYS) products[r][j] = fma(query[i], k[j][n][i], products[r][j]);
    }
  }
  EACH(r, ROWS) {
    Real product = 0;
    EACH(j, TEAM_KEYS) {
      EACH(bit, findMSB(LANES)) products[r][j] += subgroupShuffleXor(products[r][j], 1 << bit);
      if (j == lane / 2) product = products[r][j];
    }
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

void add_values(int base, ivec2 own) {
  for (int first = 0; first < KEYS / SLICES; first += AT_ONCE) {
    Real4 values[AT_ONCE];
    EACH(n, AT_ONCE) {
      const int key = (first + n) * SLICES + int(uint(THREAD) / WIDTH);
      values[n] = READ_CACHED(V, args.v_strides, key, int(uint(THREAD) % WIDTH) * 4, VALUE_SIZE);
    }
    EACH(n, AT_ONCE) EACH(r, ROWS) {
      const Real weight = weights[r][(first + n) * SLICES + int(uint(THREAD) / WIDTH)];
      precise Real4 added = fma(Real4(weight), values[n], sums[r]);
      if (weight != HIDDEN) sums[r] = added;
    }
  }
}

void main() {
  find_tile(TILE);
  [[unroll]] for (int r = 0; r < ROWS; ++r) {
    own_queries[r] = read_run(ROW_OF(Q, args.q_strides, r), 4 * int(uint(THREAD) % WIDTH), KEY_SIZE, 1);
    largest[r] = -INFINITY;
    total[r] = 0;
    sums[r] = Real4(0);
  }

  const ivec2 window = tile_window();
  const ivec2 share = take_share(window, window.x / KEYS * KEYS, KEYS, KEYS);
  if (SPLIT >= splits) return;
  const ivec2 own = ivec2(max(share.x, window.x), share.y);
  if (own.x < own.y) FOR_EACH_ROUND(base, share, KEYS) {
#ifdef TABLE
    barrier();
    if (THREAD < KEYS) slots[THREAD] = slot_of(base + THREAD, holds(own, base + THREAD));
    barrier();
#endif
    weigh_keys(base, own);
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
