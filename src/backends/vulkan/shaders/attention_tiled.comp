// Attention in tiles of 64 rows by 64 keys, in f32. Both products pass through shared memory in
// slabs 16 deep, and a thread owns 4 rows: of 4 keys, and of each 64 of the WIDTH output columns.
#include "attention.glsl"

const int KEYS = 64;
const int SLAB = 16;
const int BLOCKS = WIDTH / 64;

// Queries and keys as [depth][row or key], then values as [key][column], in runs of four.
shared vec4 slabs[max(2, BLOCKS)][SLAB][16 + 1];
shared vec4 weights[KEYS][16 + 1];  // As [key][row].
shared float parts[4][ROWS];
shared vec4 factors[16];
shared uint spoilt;  // Set once a value is seen that is not finite.

#define OWN_ROWS (THREAD / 16)
#define OWN_RUN (THREAD % 16)
// In the softmax, four threads share a row.
#define SOFTMAX_ROW (THREAD % 64)
#define SOFTMAX_PART (THREAD / 64)

vec4 sums[BLOCKS][4];
float largest = -INFINITY;
float total = 0;  // This thread's part.

void score_tile(int first_key, int end) {
  const int line = THREAD / 4;
  const int run = THREAD % 4 * 4;
  const Operand query = ROW_OF(Q, args.q_strides, line);
  const ivec2 slot = slot_of(first_key + line, first_key + line < end);
  const Operand key = CACHED(K, args.k_strides, slot);
  const int key_depth = is_live(slot) ? KEY_SIZE : 0;
  vec4 products[4] = {vec4(0), vec4(0), vec4(0), vec4(0)};  // For each key, of the four rows.
  vec4 next_query = read_run(query, run, KEY_SIZE, 1);
  vec4 next_key = read_run(key, run, key_depth, 1);
  for (int base = 0; base < KEY_SIZE; base += SLAB) {
    barrier();
    [[unroll]] for (int i = 0; i < 4; ++i) {
      slabs[0][run + i][line / 4][line % 4] = next_query[i];
      slabs[1][run + i][line / 4][line % 4] = next_key[i];
    }
    barrier();
    next_query = read_run(query, base + SLAB + run, KEY_SIZE, 1);
    next_key = read_run(key, base + SLAB + run, key_depth, 1);
    [[unroll]] for (int d = 0; d < SLAB; ++d) {
      const vec4 q = slabs[0][d][OWN_ROWS];
      const vec4 k = slabs[1][d][OWN_RUN];
      [[unroll]] for (int j = 0; j < 4; ++j) products[j] = fma(q, vec4(k[j]), products[j]);
    }
  }
  barrier();
  [[unroll]] for (int j = 0; j < 4; ++j) weights[4 * OWN_RUN + j][OWN_ROWS] = products[j];
  barrier();
}

void weigh_tile(int first_key, ivec2 window) {
  const int row = SOFTMAX_ROW;
  float scores[KEYS / 4];
  float highest = largest;
  [[unroll]] for (int i = 0; i < KEYS / 4; ++i) {
    const int key = SOFTMAX_PART * KEYS / 4 + i;
    scores[i] = -INFINITY;
    if (holds(window, first_key + key)) scores[i] = score_of(weights[key][row / 4][row % 4], row, first_key + key);
    highest = higher(highest, scores[i]);
  }
  parts[SOFTMAX_PART][row] = highest;
  barrier();
  highest = max(max(parts[0][row], parts[1][row]), max(parts[2][row], parts[3][row]));
  const float factor = exp_of_score(largest - reference_point(highest));
  if (SOFTMAX_PART == 0) factors[row / 4][row % 4] = factor;
  largest = highest;
  total *= factor;
  [[unroll]] for (int i = 0; i < KEYS / 4; ++i) {
    // A hidden key weighs -0, which adds nothing and can be told from a weight that underflowed.
    const float weight = weight_of(scores[i], highest);
    weights[SOFTMAX_PART * KEYS / 4 + i][row / 4][row % 4] = weight == HIDDEN ? uintBitsToFloat(0x80000000u) : weight;
    total += weight == HIDDEN ? 0 : weight;
  }
  barrier();
}

void add_slab(int base, bool careful) {
  [[unroll]] for (int key = 0; key < SLAB; ++key) {
    const vec4 p = weights[base + key][OWN_ROWS];
    [[unroll]] for (int e = 0; e < 4 * BLOCKS; ++e) {
      if (careful && floatBitsToUint(p[e % 4]) == 0x80000000u) continue;
      sums[e / 4][e % 4] = fma(vec4(p[e % 4]), slabs[e / 4][key][OWN_RUN], sums[e / 4][e % 4]);
    }
  }
}

vec4 next_values[BLOCKS];

void fetch_values(int key, int end) {
  const ivec2 slot = slot_of(key, key < end);
  [[unroll]] for (int b = 0; b < BLOCKS; ++b) {
    next_values[b] = read_run(CACHED(V, args.v_strides, slot), 64 * b + 4 * OWN_RUN, is_live(slot) ? VALUE_SIZE : 0, 1);
  }
}

void add_values(int first_key, int end) {
  const vec4 shrink = factors[OWN_ROWS];
  [[unroll]] for (int e = 0; e < 4 * BLOCKS; ++e) sums[e / 4][e % 4] *= shrink[e % 4];
  for (int base = 0; base < KEYS; base += SLAB) {
    [[unroll]] for (int b = 0; b < BLOCKS; ++b) {
      slabs[b][THREAD / 16][OWN_RUN] = next_values[b];
      const uvec4 exponents = floatBitsToUint(next_values[b]) & 0x7f800000u;
      if (any(equal(exponents, uvec4(0x7f800000u)))) atomicOr(spoilt, 1u);
    }
    barrier();
    if (base + SLAB < KEYS) fetch_values(first_key + base + SLAB + THREAD / 16, end);
    if (spoilt == 0) {
      add_slab(base, false);
    } else {
      add_slab(base, true);
    }
    barrier();
  }
}

float total_of(int row) { return (parts[0][row] + parts[1][row]) + (parts[2][row] + parts[3][row]); }

void main() {
  find_tile(WORKGROUP);
  if (THREAD == 0) spoilt = 0;
  [[unroll]] for (int e = 0; e < 4 * BLOCKS; ++e) sums[e / 4][e % 4] = vec4(0);
  const ivec2 keys = tile_window();
  const ivec2 window = window_of(SOFTMAX_ROW);
  FOR_EACH_ROUND(first_key, keys, KEYS) {
    score_tile(first_key, keys.y);
    fetch_values(first_key + THREAD / 16, keys.y);
    weigh_tile(first_key, window);
    add_values(first_key, keys.y);
  }

  parts[SOFTMAX_PART][SOFTMAX_ROW] = total;
  barrier();
  if (THREAD < rows) write_lse(THREAD, largest, total_of(THREAD));
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const int row = 4 * OWN_ROWS + i;
    const float weight = total_of(row);
    [[unroll]] for (int b = 0; b < BLOCKS; ++b) {
      write_run(ROW_OF(Y, args.y_strides, row), 64 * b + 4 * OWN_RUN, row < rows ? VALUE_SIZE : 0, 1,
                weight == 0 ? vec4(0) : sums[b][i] / weight);
    }
  }
}
