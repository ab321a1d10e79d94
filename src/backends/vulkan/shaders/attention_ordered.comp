// Attention over a cache of halves, in which a row's bits do not depend on the rows beside it. A
// workgroup owns one band of rows, however many there are. Keys come in rounds that begin at multiples
// of KEYS, where those that a row does not see add zeros. The subgroups divide the keys and the terms
// for the scores, and then the values' columns for the sums; the softmax between is on the plain cores.
// Head sizes are padded with zeros to DEPTH and to VALUE_RUNS runs of four.
#include "attention_terms.glsl"

#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

const int SUBGROUPS = THREADS / SUBGROUP;
const int KEY_BLOCKS = KEYS / SIDE;
const int DEPTH_BLOCKS = DEPTH / SIDE;
const int VALUE_BLOCKS = 4 * VALUE_RUNS / SIDE;
const int OWN_BLOCKS = (VALUE_BLOCKS + SUBGROUPS - 1) / SUBGROUPS;
#define OWN_TERM (int(gl_SubgroupID) / KEY_BLOCKS)
#define OWN_KEY (int(gl_SubgroupID) % KEY_BLOCKS * SIDE)
int own_block(int n) { return min(n * SUBGROUPS + int(gl_SubgroupID), VALUE_BLOCKS - 1); }

// For the softmax, the lanes of a row take eight keys each.
const int LANES = KEYS / 8;
#define HAS_ROW (THREAD < BAND * LANES)
#define ROW int(uint(THREAD) / LANES)
#define LANE int(uint(THREAD) % LANES)
// The threads that fetch one key, and the runs of 16 bytes that each takes of it and of its value.
const int TEAM = THREADS / KEYS;
const int KEY_LOADS = (DEPTH / 8 + TEAM - 1) / TEAM;
const int VALUE_LOADS = (VALUE_RUNS / 2 + TEAM - 1) / TEAM;
#define FETCHED_KEY int(uint(THREAD) / TEAM)
int fetched_run(int n) { return n * TEAM + int(uint(THREAD) % TEAM); }

// The padding spreads a matrix's rows over all banks.
const int KEY_PITCH = DEPTH / 8 + 1;
const int VALUE_PITCH = VALUE_RUNS / 2 + 1;
const int SCORE_PITCH = KEYS / 4 + 1;
const int WEIGHT_PITCH = KEYS / 8 + 1;
shared uvec4 keys[KEYS * KEY_PITCH];
// At the start the queries, and at the end the results.
shared uvec4 values[max(KEYS * VALUE_PITCH, BAND * max(TERMS * KEY_PITCH, VALUE_RUNS))];
shared vec4 scores[TERMS * BAND * SCORE_PITCH];
shared uvec4 weights[TERMS * BAND * WEIGHT_PITCH];
shared vec4 shrinks[BAND / 4];
shared Flag left_out;

Left queries[DEPTH_BLOCKS];
Sums sums[OWN_BLOCKS];
float level;  // What undoes the scaling of the row's query.
float largest = -INFINITY;
float total = 0;  // This lane's part.
// Keys are fetched a round ahead of their values.
ivec2 slot;
uvec4 next_keys[KEY_LOADS];
uvec4 next_values[VALUE_LOADS];

void fetch_keys(int base, ivec2 window) {
  slot = slot_of(base + FETCHED_KEY, holds(window, base + FETCHED_KEY));
  const Operand key = CACHED(K, args.k_strides, slot);
  EACH(n, KEY_LOADS) next_keys[n] = read_halves(key, 8 * fetched_run(n), is_live(slot) ? KEY_SIZE : 0);
}

// Those of the keys that were last fetched.
void fetch_values() {
  const Operand value = CACHED(V, args.v_strides, slot);
  EACH(n, VALUE_LOADS) next_values[n] = read_halves(value, 8 * fetched_run(n), is_live(slot) ? VALUE_SIZE : 0);
}

void stage_keys() {
  EACH(n, KEY_LOADS) if (fetched_run(n) < DEPTH / 8) keys[FETCHED_KEY * KEY_PITCH + fetched_run(n)] = next_keys[n];
}

// Times a weight of 0, a value that is not finite would spoil the rows that do not see it. So it is
// left out, and those that do see it get it at the end.
void stage_values() {
  const uint ONES = HOLDS_BF16 == 1 ? 0x00800080u : 0x04000400u;  // Of the exponents.
  const uint SIGNS = 0x80008000u;
  uvec4 carries = uvec4(0);
  EACH(n, VALUE_LOADS) {
    if (fetched_run(n) < VALUE_RUNS / 2) values[FETCHED_KEY * VALUE_PITCH + fetched_run(n)] = next_values[n];
    carries |= (next_values[n] & SIGNS - ONES) + ONES;
  }
  if (((carries.x | carries.y | carries.z | carries.w) & SIGNS) == 0) return;
  atomicOr(left_out[0], 1u);
  [[dont_unroll]] for (int run = fetched_run(0); run < VALUE_RUNS / 2; run += TEAM) {
    const uvec4 bits = values[FETCHED_KEY * VALUE_PITCH + run];
    values[FETCHED_KEY * VALUE_PITCH + run] = bits & ~((((bits & SIGNS - ONES) + ONES & SIGNS) >> 15) * 0xffffu);
  }
}

uvec4 terms_of(vec4 low, vec4 high, int term) {
  uvec4 run;
  EACH(i, 4) {
    const vec2 pair = i == 0 ? low.xy : i == 1 ? low.zw : i == 2 ? high.xy : high.zw;
    run[i] = packFloat2x16(f16vec2(term_of(pair.x, term), term_of(pair.y, term)));
  }
  return run;
}

void stage_queries() {
  const int RUNS = (DEPTH / 8 + LANES - 1) / LANES;
  const Operand query = ROW_OF(Q, args.q_strides, ROW);
  vec4 fours[2 * RUNS];
  uvec4 highest = uvec4(0);
  EACH(n, 2 * RUNS) {
    fours[n] = read_run(query, 8 * (n / 2 * LANES + LANE) + n % 2 * 4, KEY_SIZE, 1);
    highest = max(highest, floatBitsToUint(fours[n]) & 0x7fffffffu);
  }
  uint magnitude = max(max(highest.x, highest.y), max(highest.z, highest.w));
  EACH(bit, findMSB(LANES)) magnitude = max(magnitude, subgroupShuffleXor(magnitude, 1 << bit));
  const float leveller = leveller_for(magnitude);
  level = 1 / leveller;
  EACH(n, RUNS) EACH(term, TERMS) {
    const int run = n * LANES + LANE;
    const uvec4 halves = terms_of(fours[2 * n] * leveller, fours[2 * n + 1] * leveller, term);
    if (run < DEPTH / 8) values[(term * BAND + ROW) * KEY_PITCH + run] = halves;
  }
}

void multiply_keys() {
  Sums products = Sums(0.0);
  EACH(block, DEPTH_BLOCKS) {
    Right b;
    coopMatLoad(b, keys, OWN_KEY * KEY_PITCH + block * SIDE / 8, KEY_PITCH, BY_COLUMNS);
    products = MULTIPLY_ADD(queries[block], b, products);
  }
  coopMatStore(products, scores, OWN_TERM * BAND * SCORE_PITCH + OWN_KEY / 4, SCORE_PITCH, BY_ROWS);
}

void weigh_scores(int base, ivec2 seen) {
  vec4 own[2];
  float raised = largest;
  EACH(n, 2) {
    precise vec4 products = scores[ROW * SCORE_PITCH + 2 * LANE + n];
    if (TERMS == 2) products = (products + scores[((TERMS - 1) * BAND + ROW) * SCORE_PITCH + 2 * LANE + n]) * level;
    EACH(i, 4) {
      const int key = base + 8 * LANE + 4 * n + i;
      own[n][i] = holds(seen, key) ? score_of(products[i], ROW, key) : -INFINITY;
      raised = higher(raised, own[n][i]);
    }
  }
  EACH(bit, findMSB(LANES)) raised = higher(raised, subgroupShuffleXor(raised, 1 << bit));
  const float shrink = raised == largest ? 1 : exp(largest - raised);
  largest = raised;
  precise vec4 low = exp(own[0] - reference_point(raised));
  precise vec4 high = exp(own[1] - reference_point(raised));
  precise vec4 both = low + high;
  precise float grown = total * shrink + ((both.x + both.y) + (both.z + both.w));
  total = grown;
  EACH(term, TERMS) weights[(term * BAND + ROW) * WEIGHT_PITCH + LANE] = terms_of(low, high, term);
  if (LANE == 0) shrinks[ROW / 4][ROW % 4] = shrink;
}

void multiply_values() {
  // Matrix units truncate as they add, so each round starts from zero.
  Sums added[OWN_BLOCKS];
  EACH(n, OWN_BLOCKS) added[n] = Sums(0.0);
  EACH(j, KEY_BLOCKS) {
    Left a[TERMS];
    EACH(term, TERMS) coopMatLoad(a[term], weights, term * BAND * WEIGHT_PITCH + j * SIDE / 8, WEIGHT_PITCH, BY_ROWS);
    EACH(n, OWN_BLOCKS) {
      Right b;
      coopMatLoad(b, values, j * SIDE * VALUE_PITCH + own_block(n) * SIDE / 8, VALUE_PITCH, BY_ROWS);
      EACH(term, TERMS) added[n] = MULTIPLY_ADD(a[term], b, added[n]);
    }
  }
  Sums shrink;
  coopMatLoad(shrink, shrinks, 0, 0, BY_COLUMNS);
  EACH(n, OWN_BLOCKS) EACH(i, shrink.length()) {
    precise float sum = fma(sums[n][i], shrink[i], added[n][i]);
    sums[n][i] = sum;
  }
}

void write_rows(ivec2 window) {
  EACH(n, OWN_BLOCKS) {
    if (n * SUBGROUPS + gl_SubgroupID < VALUE_BLOCKS) coopMatStore(sums[n], values, own_block(n) * SIDE / 4, VALUE_RUNS, BY_ROWS);
  }
  barrier();
  if (!HAS_ROW) return;
  precise float whole = total;
  EACH(bit, findMSB(LANES)) whole += subgroupShuffleXor(whole, 1 << bit);
  if (ROW >= rows) return;
  [[dont_unroll]] for (int run = LANE; run < VALUE_RUNS; run += LANES) {
    // Adding 0 makes the sign of a zero independent of the rounds that the row did not see.
    precise vec4 sum = uintBitsToFloat(values[ROW * VALUE_RUNS + run]) + 0.0;
    if (left_out[0] != 0) {
      const vec4 again = repaired(ROW, 4 * run, window, largest);
      sum = mix(sum, again, are_special(again));
    }
    write_result(ROW, run, sum, largest, whole);
  }
}

void main() {
  find_tile(WORKGROUP);
  const ivec2 window = tile_window();
  const ivec2 rounds = ivec2(window.x / KEYS * KEYS, window.y);
  fetch_keys(rounds.x, window);
  fetch_values();
  if (HAS_ROW) stage_queries();
  if (THREAD == 0) left_out[0] = 0;
  stage_keys();
  fetch_keys(rounds.x + KEYS, window);
  barrier();
  EACH(block, DEPTH_BLOCKS) coopMatLoad(queries[block], values, OWN_TERM * BAND * KEY_PITCH + block * SIDE / 8, KEY_PITCH, BY_ROWS);
  EACH(n, OWN_BLOCKS) sums[n] = Sums(0.0);
  const ivec2 seen = window_of(ROW);

  FOR_EACH_ROUND(base, rounds, KEYS) {
    multiply_keys();
    barrier();
    if (HAS_ROW) weigh_scores(base, seen);
    stage_values();
    stage_keys();
    fetch_values();
    fetch_keys(base + 2 * KEYS, window);
    barrier();
    multiply_values();
  }
  barrier();
  write_rows(window);
}
