// What the shaders for attention's gradients share. A line is a key or a packed query row, of one key
// head. A workgroup owns some lines, which are keys if OWNS_KEYS, and meets those of the other kind.
// Y and SAVED_LSE, the forward's results, are optional.

// To attention.glsl, all the rows of a key head are one tile.
#define ROWS (1 << 28)
#include "attention.glsl"

const bool OWNED = OWNS_KEYS == 1;
const bool MET = !OWNED;
// The planes of STATISTICS.
const int ORIGINS = 0, SHARES = 1, MEANS = 2, LOG_SUMS = 3;
// Beyond this, an f32 log-sum-exp is too coarse to give weights that add up to 1.
const float LARGEST_LSE = 128;
const float BITS_PER_NAT = 1.44269504;

int first_line;

void find_lines(uint tile, int lines) {
  find_tile(tile / uint(args.line_tiles));
  // Late rows and early keys meet the most lines, so they start first.
  const int order = int(tile % uint(args.line_tiles));
  first_line = (OWNED ? order : args.line_tiles - 1 - order) * lines;
}

int live_lines(bool keys) { return keys ? live_keys : rows; }

int rows_before(int position) { return clamp(position - position_of(0), 0, args.queries) * GROUP; }

// Under a causal mask, the first rows see under a sixteenth of the keys. Their weights are so much
// larger than the others' that rounding them would show in the whole result.
int sharp_rows() { return rows_before(live_keys / 16 - args.right); }

// The lines that any of these owned ones meets: from x up to, but without, y.
ivec2 met_between(int first, int last) {
  if (first >= live_lines(OWNED)) return ivec2(0);
  if (!OWNED) return window_between(first, last);
  return ivec2(rows_before(first - args.right), rows_before(min(last, live_keys - 1) + args.left + 1));
}

// A row of q or k, or with `values` of g or v. One that is not live has no width.
Operand line_at(bool key, bool values, int line) {
  const ivec2 slot = ivec2(batch, line);
  if (key) return values ? CACHED(V, args.v_strides, slot) : CACHED(K, args.k_strides, slot);
  return values ? ROW_OF(G, args.g_strides, line) : ROW_OF(Q, args.q_strides, line);
}
int width_of(bool key, bool values, int line) {
  return line >= live_lines(key) ? 0 : values ? VALUE_SIZE : KEY_SIZE;
}
Real4 read_line(bool key, bool values, int line, int column) {
  return read_run(line_at(key, values, line), column, width_of(key, values, line), 1);
}

// A run of dq or dk before it is scaled, or with `values` of dv.
void write_gradient(bool values, int line, int column, Real4 sum) {
#if OWNS_KEYS
  const ivec2 slot = ivec2(batch, line);
  const Operand target = values ? CACHED(DV, args.dv_strides, slot) : CACHED(DK, args.dk_strides, slot);
  const bool exists = line < args.capacity;
#else
  const Operand target = ROW_OF(DQ, args.dq_strides, line);
  const bool exists = line < rows;
#endif
  write_run(target, column, !exists ? 0 : values ? VALUE_SIZE : KEY_SIZE, 1, values ? sum : sum * args.scale);
}

Index statistic_at(int plane, int row) {
  return ((Index(batch) * args.kv_heads + kv_head) * 4 + plane) * args.plane + row;
}

// To base 2. NaN if it will not do.
float log_sum_of(float origin, float share) {
  if (abs(origin) > LARGEST_LSE) return uintBitsToFloat(0x7fc00000u);
  return share == 0 ? 0 : origin * BITS_PER_NAT - log2(share);
}

void write_statistics(int row, Real origin, Real share, Real mean) {
  store(STATISTICS, statistic_at(ORIGINS, row), origin);
  store(STATISTICS, statistic_at(SHARES, row), share);
  store(STATISTICS, statistic_at(MEANS, row), mean);
  store(STATISTICS, statistic_at(LOG_SUMS, row), log_sum_of(float(origin), float(share)));
}

#ifdef Y
// The mean of dP is also g times y. This is the part from every `step`th column on.
Real saved_mean(int row, int first_column, int step) {
  Real sum = 0;
  for (int column = first_column; column < VALUE_SIZE; column += step) {
    sum += dot(read_line(false, true, row, column), read_run(ROW_OF(Y, args.y_strides, row), column, VALUE_SIZE, 1));
  }
  return sum;
}
#endif

// -inf unless the row sees the key.
Real visible_score(Real product, int row, int key) {
  return row < rows && holds(window_of(row), key) ? score_of(product, row, key) : -INFINITY;
}

// The derivative of the softcap.
Real cap_slope(Real product) {
#if SOFTCAP
  const Real capped = op_tanh(product * args.scale / args.softcap);
  return 1 - capped * capped;
#else
  return 1;
#endif
}
