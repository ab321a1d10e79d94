// Attention over a cache of halves, on cooperative matrices of BAND rows and SIDE columns. A
// subgroup owns a band of rows, and the workgroup stages KEYS keys at a time. Head sizes are padded
// with zeros to DEPTH and to VALUE_RUNS runs of four. Where there is only one band, the subgroups
// all own it, and each takes its part of the staged keys.
//
// The softmax stays in registers, by the places of a thread's elements. With SAME_LAYOUT the host
// expects a thread to hold the same elements of `Sums` and of `Left`, which spares the weights a trip
// through shared memory. Should that be wrong, the rows are summed again, slowly.
#include "attention_terms.glsl"
#include "places.glsl"

const int SUBGROUPS = THREADS / SUBGROUP;
const int SHARERS = SUBGROUPS * BAND / ROWS;  // Of a band.
const int OWN_KEYS = KEYS / SHARERS;
const int KEY_BLOCKS = OWN_KEYS / SIDE;
const int DEPTH_BLOCKS = DEPTH / SIDE;
const int VALUE_BLOCKS = 4 * VALUE_RUNS / SIDE;
// In runs of 16 bytes. The padding spreads a matrix's rows over all banks.
const int KEY_PITCH = DEPTH / 8 + 1;
const int VALUE_PITCH = VALUE_RUNS / 2 + 1;
const int TERM_PITCH = TERMS * SIDE / 4 + 2;  // In runs of four.
// The threads that fetch one key, and the runs that each takes of it and of its value.
const int TEAM = max(THREADS / KEYS, 8);
const int PASSES = KEYS * TEAM / THREADS;
const int KEY_LOADS = (DEPTH / 8 + TEAM - 1) / TEAM;
const int VALUE_LOADS = (VALUE_RUNS / 2 + TEAM - 1) / TEAM;

// Scores count in this unit. Where that is ln 2, weights take one multiplication less; a bias may
// be too large for it.
const float UNIT = BIASED == 1 ? 1.0 : 0.693147181;
// A row's origin follows its maximum only once that is this far ahead, which is seldom. Weights stay
// below 256.
const float SLACK = 5.5 / UNIT;

const int SLOTS = SUBGROUPS * BAND;  // One for each row of each subgroup.
shared uvec4 keys[max(KEYS * KEY_PITCH, SLOTS * SIDE / 4)];  // At the end, each subgroup's results.
shared uvec4 values[KEYS * VALUE_PITCH];
shared f16vec4 terms[SLOTS * TERM_PITCH];  // The bits of each subgroup's next left operand.
shared int peaks[SLOTS];  // Of the scores, as `ordered` has them.
shared uint magnitudes[SLOTS];  // The bits of each query's largest element.

#define FIRST_SLOT (int(gl_SubgroupID) * BAND)
#define FIRST_ROW (SHARERS == 1 ? FIRST_SLOT : 0)
#define FIRST_KEY (SHARERS == 1 ? 0 : int(gl_SubgroupID) * OWN_KEYS)
int slot_for(int row) { return SHARERS == 1 ? row : FIRST_SLOT + row; }

Left queries[DEPTH_BLOCKS * TERMS];
Left weights[KEY_BLOCKS * TERMS];
Sums scores[KEY_BLOCKS];
Sums sums[VALUE_BLOCKS];
Sums origins;  // Each element has its row's.
Sums totals;  // A row's total is the sum of its elements.
Sums levels;  // What undoes the scaling of each row's query.
// The next keys wait in registers while these are used, and the table is read further ahead yet.
uvec4 next_keys[PASSES * KEY_LOADS];
uvec4 next_values[PASSES * VALUE_LOADS];
ivec2 slots[PASSES];

int row_at(float place) { return FIRST_ROW + int(uint(place) / SIDE); }
int column_at(float place) { return int(uint(place) % SIDE); }

// Its own inverse. Integers in this form compare as the floats do.
int ordered(int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }
float weight_at(float difference) { return BIASED == 1 ? exp(difference) : exp2(difference); }

float leveller(int row) { return leveller_for(magnitudes[slot_for(row)]); }

Left load_term(int term) {
  Left result;
  coopMatLoad(result, terms, FIRST_SLOT * TERM_PITCH + term * SIDE / 4, TERM_PITCH, gl_CooperativeMatrixLayoutRowMajor);
  return result;
}

int fetched_key(int pass) { return pass * (THREADS / TEAM) + THREAD / TEAM; }
int fetched_run(int n) { return n * TEAM + THREAD % TEAM; }

void find_slots(int base, int end) {
  EACH(pass, PASSES) slots[pass] = slot_of(base + fetched_key(pass), base + fetched_key(pass) < end);
}

void fetch() {
  EACH(pass, PASSES) {
    const Operand key = CACHED(K, args.k_strides, slots[pass]);
    const Operand value = CACHED(V, args.v_strides, slots[pass]);
    const ivec2 widths = is_live(slots[pass]) ? ivec2(KEY_SIZE, VALUE_SIZE) : ivec2(0);
    EACH(n, KEY_LOADS) next_keys[pass * KEY_LOADS + n] = read_halves(key, 8 * fetched_run(n), widths.x);
    EACH(n, VALUE_LOADS) next_values[pass * VALUE_LOADS + n] = read_halves(value, 8 * fetched_run(n), widths.y);
  }
}

void stage() {
  EACH(pass, PASSES) {
    EACH(n, KEY_LOADS) {
      if (DEPTH / 8 % TEAM != 0 && fetched_run(n) >= DEPTH / 8) continue;
      keys[fetched_key(pass) * KEY_PITCH + fetched_run(n)] = next_keys[pass * KEY_LOADS + n];
    }
    EACH(n, VALUE_LOADS) {
      if (VALUE_RUNS / 2 % TEAM != 0 && fetched_run(n) >= VALUE_RUNS / 2) continue;
      values[fetched_key(pass) * VALUE_PITCH + fetched_run(n)] = next_values[pass * VALUE_LOADS + n];
    }
  }
}

void begin_tables() {
  write_places();
  if (THREAD < SLOTS) {
    peaks[THREAD] = ordered(floatBitsToInt(-INFINITY));
    magnitudes[THREAD] = 0;
  }
  barrier();
}

// The threads of a subgroup share a matrix in runs of four.
const int RUNS_EACH = (BAND * SIDE / 4 + SUBGROUP - 1) / SUBGROUP;
int own_run(int n) { return (n * SUBGROUP + int(gl_SubgroupInvocationID)) % (BAND * SIDE / 4); }
int row_of_run(int n) { return FIRST_ROW + own_run(n) / (SIDE / 4); }
int column_of_run(int n, int block) { return block * SIDE + own_run(n) % (SIDE / 4) * 4; }

vec4 query_runs[DEPTH_BLOCKS * RUNS_EACH];

void make_query_matrices(int block) {
  subgroupBarrier();
  EACH(n, RUNS_EACH) EACH(term, TERMS) {
    const vec4 run = query_runs[block * RUNS_EACH + n] * leveller(row_of_run(n));
    terms[slot_for(row_of_run(n)) * TERM_PITCH + column_of_run(n, term) / 4] =
        f16vec4(term_of(run.x, term), term_of(run.y, term), term_of(run.z, term), term_of(run.w, term));
  }
  subgroupBarrier();
  EACH(term, TERMS) queries[block * TERMS + term] = load_term(term);
}

void load_queries() {
  EACH(n, RUNS_EACH) {
    const Operand query = ROW_OF(Q, args.q_strides, row_of_run(n));
    vec4 largest = vec4(0);
    EACH(block, DEPTH_BLOCKS) {
      query_runs[block * RUNS_EACH + n] = read_run(query, column_of_run(n, block), KEY_SIZE, 1);
      largest = max(largest, abs(query_runs[block * RUNS_EACH + n]));
    }
    const float magnitude = max(max(largest.x, largest.y), max(largest.z, largest.w));
    if (TERMS == 2) atomicMax(magnitudes[slot_for(row_of_run(n))], floatBitsToUint(magnitude) & 0x7fffffffu);
  }
  CALL_EACH(make_query_matrices, DEPTH_BLOCKS);
}

void begin_rows() {
  const Sums where = sum_places();
  EACH(i, where.length()) levels[i] = 1 / leveller(row_at(where[i]));
  origins = Sums(-INFINITY);
  totals = Sums(0.0);
  EACH(block, VALUE_BLOCKS) sums[block] = Sums(0.0);
}

void multiply_keys() {
  EACH(j, KEY_BLOCKS) scores[j] = Sums(0.0);
  EACH(block, DEPTH_BLOCKS) EACH(j, KEY_BLOCKS) {
    Right b;
    coopMatLoad(b, keys, (FIRST_KEY + j * SIDE) * KEY_PITCH + block * SIDE / 8, KEY_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
    EACH(term, TERMS) scores[j] = MULTIPLY_ADD(queries[block * TERMS + term], b, scores[j]);
  }
}

void score_products(int first_key, bool at_edge) {
  EACH(j, KEY_BLOCKS) EACH(i, origins.length()) {
    precise float score = scores[j][i] * ((TERMS == 2 ? levels[i] : 1) * (BIASED == 1 ? 1 : args.scale / UNIT));
    scores[j][i] = score;
  }
  if (BIASED == 0 && !at_edge) return;
  const Sums where = sum_places();
  EACH(i, where.length()) {
    const int row = row_at(where[i]);
    const ivec2 window = window_of(row);
    EACH(j, KEY_BLOCKS) {
      const int key = first_key + j * SIDE + column_at(where[i]);
      scores[j][i] = !holds(window, key) ? -INFINITY : BIASED == 1 ? score_of(scores[j][i], row, key) : scores[j][i];
    }
  }
}

void shrink_sums(Sums shrink) {
  EACH(i, shrink.length()) {
    totals[i] *= shrink[i];
    EACH(block, VALUE_BLOCKS) sums[block][i] *= shrink[i];
  }
}

float peak_in(int slot) { return intBitsToFloat(ordered(peaks[slot])); }

void raise_origins() {
  Sums highest = scores[0];
  bool raise = false;
  EACH(i, highest.length()) {
    // Whether or not `max` passes over NaN, that reaches the result through its weight.
    EACH(j, KEY_BLOCKS) highest[i] = max(highest[i], scores[j][i]);
    raise = raise || highest[i] > origins[i] + SLACK;
  }
  Sums shrink = Sums(1.0);
  if (subgroupAny(raise)) {
    const Sums where = sum_places();
    EACH(i, where.length()) atomicMax(peaks[slot_for(row_at(where[i]))], ordered(floatBitsToInt(highest[i])));
    subgroupBarrier();
    EACH(i, where.length()) {
      const float peak = peak_in(slot_for(row_at(where[i])));
      shrink[i] = weight_at(origins[i] - reference_point(peak));
      origins[i] = peak;
    }
  }
  // Outside the branch, around which NVIDIA's driver would copy all the sums.
  shrink_sums(shrink);
}

void weigh_scores() {
  EACH(i, origins.length()) {
    const float origin = reference_point(origins[i]);
    EACH(j, KEY_BLOCKS) {
      scores[j][i] = weight_at(scores[j][i] - origin);
      totals[i] += scores[j][i];
    }
  }
  if (SAME_LAYOUT == 1) {
    EACH(j, KEY_BLOCKS) EACH(i, origins.length()) EACH(term, TERMS) {
      weights[j * TERMS + term][i] = term_of(scores[j][i], term);
    }
    return;
  }
  const Sums where = sum_places();
  EACH(j, KEY_BLOCKS) {
    subgroupBarrier();
    EACH(i, where.length()) EACH(term, TERMS) {
      const int column = term * SIDE + column_at(where[i]);
      terms[slot_for(row_at(where[i])) * TERM_PITCH + column / 4][column % 4] = term_of(scores[j][i], term);
    }
    subgroupBarrier();
    EACH(term, TERMS) weights[j * TERMS + term] = load_term(term);
  }
}

void multiply_values() {
  EACH(block, VALUE_BLOCKS) {
    // Matrix units truncate as they add, so for f32 each tile starts from zero.
    Sums sum = Sums(0.0);
    if (TERMS == 1) sum = sums[block];
    EACH(j, KEY_BLOCKS) {
      Right b;
      coopMatLoad(b, values, (FIRST_KEY + j * SIDE) * VALUE_PITCH + block * SIDE / 8, VALUE_PITCH, gl_CooperativeMatrixLayoutRowMajor);
      EACH(term, TERMS) sum = MULTIPLY_ADD(weights[j * TERMS + term], b, sum);
    }
    if (TERMS == 2) sum += sums[block];
    sums[block] = sum;
  }
}

#include "attention_results.glsl"

void main() {
  find_tile(TILE);
  const ivec2 window = tile_window();
  const ivec2 own = take_share(window, window.x, KEYS, 256);
  if (SPLIT >= splits) return;
  find_slots(own.x, own.y);
  fetch();
  find_slots(own.x + KEYS, own.y);
  begin_tables();
  load_queries();
  begin_rows();
  // All rows of the band see these.
  const ivec2 inner = ivec2(window_of(FIRST_ROW + BAND - 1).x, min(window_of(FIRST_ROW).y, window_of(FIRST_ROW + BAND - 1).y));

  FOR_EACH_ROUND(base, own, KEYS) {
    stage();
    barrier();
    fetch();
    find_slots(base + 2 * KEYS, own.y);
    multiply_keys();
    score_products(base + FIRST_KEY, base < inner.x || base + KEYS > inner.y);
    raise_origins();
    weigh_scores();
    multiply_values();
    barrier();
  }
  write_rows(own);
  merge_splits();
}
