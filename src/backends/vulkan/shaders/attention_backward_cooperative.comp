// Attention's gradients in halves, on cooperative matrices of BAND rows and SIDE columns. Each
// subgroup owns a band of the workgroup's 64 lines, and STAGE of those that they meet lie in shared
// memory. Rows are padded with zeros to WIDTH. Where it owns rows, it needs the forward's results.
//
// The products take no care of what is hidden and not finite, of a dS that overflows f16, or of a
// huge log-sum-exp. Each of those leaves a sum that is not finite. The workgroup then sets its flag
// in SPOILT, and attention_backward.comp does its tile again. So it does if SAME_LAYOUT, the host's
// belief that a thread holds the same elements of `Sums` and of `Left`, is wrong.
#include "attention_backward.glsl"
#include "band_matrices.glsl"
#include "places.glsl"

#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BAND_START (int(gl_SubgroupID) * BAND)

const int HALF = HOLDS_BF16 == 1 ? BF16 : F16;
const int TILE = 64;
const int BLOCKS = WIDTH / SIDE;
const int STAGE = 2048 / WIDTH;
// In runs of 16 bytes. The padding spreads a matrix's rows over all banks.
const int RUNS = WIDTH / 8;
const int PITCH = RUNS + 1;
const int LOADS = STAGE * RUNS / THREADS;
const int TERM_PITCH = SIDE / 4 + 2;  // In runs of four.

shared uvec4 lines[2 * STAGE * PITCH];  // Of q or k, then of g or v. At the end, the results.
shared float statistics[2][TILE];  // The log-sums and the means of the rows, owned or met.
shared f16vec4 terms[TILE * TERM_PITCH];  // The bits of each subgroup's next left operand.
shared Flag spoilt;

Left owned[2 * BLOCKS];
Sums sums[(1 + OWNS_KEYS) * BLOCKS];  // Of dq or dk, then of dv.
// Each element has its own place in the matrix, and the statistics of its row.
Sums where;
Sums log_sums;
Sums means;
// The next stage waits in registers while this one is used.
uvec4 next_lines[2 * LOADS];
float next_statistic;

int owned_at(int i) { return BAND_START + int(uint(where[i]) / SIDE); }
int met_at(int i) { return int(uint(where[i]) % SIDE); }

void find_places() {
  write_places();
  if (THREAD == 0) spoilt[0] = 0;
  barrier();
  where = sum_places();
  if (SAME_LAYOUT == 1 && !layouts_agree()) atomicOr(spoilt[0], 1u);
}

void fetch(bool keys, int first) {
  EACH(which, 2) EACH(n, LOADS) {
    const int line = first + (n * THREADS + THREAD) / RUNS;
    const int column = THREAD % RUNS * 8;
    next_lines[which * LOADS + n] = uvec4(0);
    if (column < width_of(keys, which == 1, line)) {
      next_lines[which * LOADS + n] = Bits128(line_at(keys, which == 1, line).address + 2 * column).value;
    }
  }
  if (OWNED && !keys && THREAD < 2 * STAGE) {
    const int row = first + THREAD % STAGE;
    next_statistic = row < rows ? load(STATISTICS, statistic_at(THREAD < STAGE ? LOG_SUMS : MEANS, row)) : 0;
  }
}

void stage() {
  barrier();
  EACH(which, 2) EACH(n, LOADS) {
    lines[(which * STAGE + (n * THREADS + THREAD) / RUNS) * PITCH + THREAD % RUNS] = next_lines[which * LOADS + n];
  }
  if (OWNED && THREAD < 2 * STAGE) statistics[THREAD / STAGE][THREAD % STAGE] = next_statistic;
  barrier();
}

int block_at(int which, int line, int block) { return (which * STAGE + line) * PITCH + block * SIDE / 8; }

void load_owned() {
  next_statistic = 0;
  for (int first = 0; first < TILE; first += STAGE) {
    fetch(OWNED, first_line + first);
    stage();
    if (BAND_START / STAGE * STAGE == first) {
      EACH(b, 2 * BLOCKS) coopMatLoad(owned[b], lines, block_at(b / BLOCKS, BAND_START % STAGE, b % BLOCKS), PITCH, BY_ROWS);
    }
  }
}

void spread_statistics(int first_met) {
  EACH(i, where.length()) {
    const int row = OWNED ? first_met + met_at(i) : owned_at(i);
    log_sums[i] = statistics[0][row];
    means[i] = statistics[1][row];
  }
}

#if !OWNS_KEYS
void take_saved_statistics() {
  if (THREAD < TILE) {
    const int row = first_line + THREAD;
    const float lse = reference_point(load(ROW_OF(SAVED_LSE, args.lse_strides, row), 0));
    const float mean = saved_mean(row, 0, 4);
    write_statistics(row, lse, 1, mean);
    statistics[0][THREAD] = log_sum_of(lse, 1);
    statistics[1][THREAD] = mean;
  }
  barrier();
  spread_statistics(0);
}
#endif

Sums multiply_lines(int which, int first_met) {
  Sums products = Sums(0.0);
  EACH(block, BLOCKS) {
    Right b;
    coopMatLoad(b, lines, block_at(which, first_met, block), PITCH, gl_CooperativeMatrixLayoutColumnMajor);
    products = MULTIPLY_ADD(owned[which * BLOCKS + block], b, products);
  }
  return products;
}

// With `rest`, the half for what the first one left out.
float16_t half_of(float value, bool rest) {
  if (rest) value -= rounded_as(value, HALF);
  return HOLDS_BF16 == 0 ? float16_t(value) : unpackFloat2x16(rounded_to_bf16(value)).y;
}

// Adds `factors` times the lines that are met to dq or dk, or to dv.
void add_lines(int which, int first_met, Sums factors, bool rest) {
  Left a;
#if SAME_LAYOUT
  EACH(i, where.length()) a[i] = half_of(factors[i], rest);
#else
  subgroupBarrier();
  EACH(i, where.length()) terms[owned_at(i) * TERM_PITCH + met_at(i) / 4][met_at(i) % 4] = half_of(factors[i], rest);
  subgroupBarrier();
  coopMatLoad(a, terms, BAND_START * TERM_PITCH, TERM_PITCH, BY_ROWS);
#endif
  EACH(block, BLOCKS) {
    Right b;
    coopMatLoad(b, lines, block_at(which, first_met, block), PITCH, BY_ROWS);
    sums[which * BLOCKS + block] = MULTIPLY_ADD(a, b, sums[which * BLOCKS + block]);
  }
}

// Of SIDE lines of the stage that begins at `base`.
void add_gradients(int base, int first_met, bool at_edge, bool rest) {
  const Sums products = multiply_lines(0, first_met);
  Sums gradients = multiply_lines(1, first_met);
  Sums weights = products * args.scale;
  if (BIASED == 1 || at_edge) {
    EACH(i, where.length()) {
      const int own = first_line + owned_at(i);
      const int met = base + first_met + met_at(i);
      weights[i] = visible_score(products[i], OWNED ? met : own, OWNED ? own : met);
    }
  }
  if (OWNED) spread_statistics(first_met);
  EACH(i, where.length()) {
    weights[i] = exp2(weights[i] * BITS_PER_NAT - log_sums[i]);
    gradients[i] = weights[i] * (gradients[i] - means[i]) * cap_slope(products[i]);
  }
  add_lines(0, first_met, gradients, rest);
#if OWNS_KEYS
  add_lines(1, first_met, weights, rest);
#endif
}

// The first stage must have been fetched.
void sweep(ivec2 met, bool rest) {
  // What all the lines of the band meet.
  const int first = first_line + BAND_START;
  const ivec2 by_last = met_between(first + BAND - 1, first + BAND - 1);
  const ivec2 inner = ivec2(by_last.x, min(met_between(first, first).y, by_last.y));
  FOR_EACH_ROUND(base, met, STAGE) {
    stage();
    fetch(MET, base + STAGE);
    EACH(j, STAGE / SIDE) add_gradients(base, j * SIDE, base < inner.x || base + STAGE > inner.y, rest);
  }
}

void write_block(int b) {
  subgroupBarrier();
  coopMatStore(sums[b], lines, BAND_START * SIDE / 4, SIDE / 4, BY_ROWS);
  subgroupBarrier();
  for (int run = int(gl_SubgroupInvocationID); run < BAND * SIDE / 4; run += SUBGROUP) {
    const uvec4 bits = lines[BAND_START * SIDE / 4 + run];
    if (any(equal(bits & 0x7f800000u, uvec4(0x7f800000u)))) atomicOr(spoilt[0], 1u);
    const int column = b % BLOCKS * SIDE + run % (SIDE / 4) * 4;
    write_gradient(b >= BLOCKS, first_line + BAND_START + run / (SIDE / 4), column, uintBitsToFloat(bits));
  }
}

void main() {
  find_lines(WORKGROUP, TILE);
  // Only the plain shader does without the rounded y.
  if (!OWNED && first_line < sharp_rows()) {
    if (THREAD == 0) store_bits(SPOILT, WORKGROUP, 1);
    return;
  }
  find_places();
  load_owned();
  const ivec2 met = met_between(first_line, first_line + TILE - 1);
  fetch(MET, met.x);
#if !OWNS_KEYS
  take_saved_statistics();
#endif
  EACH(b, (1 + OWNS_KEYS) * BLOCKS) sums[b] = Sums(0.0);
  sweep(met, false);
#if OWNS_KEYS
  fetch(MET, met.x);
  sweep(ivec2(met.x, min(met.y, sharp_rows())), true);
#endif
  barrier();
  CALL_EACH(write_block, (1 + OWNS_KEYS) * BLOCKS);
  barrier();
  if (THREAD == 0) store_bits(SPOILT, WORKGROUP, spoilt[0]);
}
