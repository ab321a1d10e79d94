// Attention's gradients for every dtype. The threads form a square of SIDE. A thread has 4 owned
// lines: against 4 of those that are met, and in a run of each of BLOCKS blocks of their gradients.
// All products pass through shared memory, in slabs SIDE deep. Where it `repairs`, it takes only the
// tiles whose flags in SPOILT are set.
#include "attention_backward.glsl"

const int TILE = 4 * SIDE;

// In runs of four: two operands as [depth][line], or blocks of one as [line][column].
shared Real4 slabs[2][SIDE][SIDE + 1];
shared Real4 weights[TILE][SIDE + 1];  // As [met][owned].
shared uint spoilt;  // Set once a value is seen that is not finite.
shared uint unknown;  // Set if the forward's results will not do.

#define OWN_LINES (THREAD / SIDE)
#define OWN_RUN (THREAD % SIDE)

int first_column;
// For each line that the thread meets, of the four that it owns.
Real4 scores[4];
Real4 gradients[4];
Real4 sums[2][BLOCKS][4];  // Of dq or dk, and of dv.
// Of the thread's four rows, be they owned or met.
Real4 origins;
Real4 shares;
Real4 means;

void multiply_lines(bool values, int first_met, out Real4 products[4]) {
  const int line = THREAD / (SIDE / 4);
  const int run = THREAD % (SIDE / 4) * 4;
  const Operand owned = line_at(OWNED, values, first_line + line);
  const Operand met = line_at(MET, values, first_met + line);
  const ivec2 widths = ivec2(width_of(OWNED, values, first_line + line), width_of(MET, values, first_met + line));
  // Both kernels must find the same bits.
  precise Real4 totals[4] = {Real4(0), Real4(0), Real4(0), Real4(0)};
  Real4 next_owned = read_run(owned, run, widths.x, 1);
  Real4 next_met = read_run(met, run, widths.y, 1);
  for (int base = 0; base < (values ? VALUE_SIZE : KEY_SIZE); base += SIDE) {
    barrier();
    EACH(i, 4) {
      slabs[0][run + i][line / 4][line % 4] = next_owned[i];
      slabs[1][run + i][line / 4][line % 4] = next_met[i];
    }
    barrier();
    next_owned = read_run(owned, base + SIDE + run, widths.x, 1);
    next_met = read_run(met, base + SIDE + run, widths.y, 1);
    EACH(d, SIDE) {
      const Real4 a = slabs[0][d][OWN_LINES];
      const Real4 b = slabs[1][d][OWN_RUN];
      totals[0] = fma(a, b.xxxx, totals[0]);
      totals[1] = fma(a, b.yyyy, totals[1]);
      totals[2] = fma(a, b.zzzz, totals[2]);
      totals[3] = fma(a, b.wwww, totals[3]);
    }
  }
  products = totals;
}

Real score_at(int first_met, int j, int i) {
  const int owned = first_line + 4 * OWN_LINES + i;
  const int met = first_met + 4 * OWN_RUN + j;
  return visible_score(scores[j][i], OWNED ? met : owned, OWNED ? owned : met);
}

#if OWNS_KEYS
void read_statistics(int first_row) {
  EACH(j, 4) {
    const int row = min(first_row + 4 * OWN_RUN + j, rows - 1);
    origins[j] = load(STATISTICS, statistic_at(ORIGINS, row));
    shares[j] = load(STATISTICS, statistic_at(SHARES, row));
    means[j] = load(STATISTICS, statistic_at(MEANS, row));
  }
}
#else
// Until they are merged, `origins`, `shares` and `means` are the thread's own maximum, its total,
// and its weighted sum of dP.
void absorb(int i, Real largest, Real total, Real weighted) {
  const Real raised = higher(origins[i], largest);
  const Real shrink = exp_of_score(origins[i] - reference_point(raised));
  const Real weight = exp_of_score(largest - reference_point(raised));
  origins[i] = raised;
  shares[i] = shares[i] * shrink + total * weight;
  means[i] = means[i] * shrink + weighted * weight;
}

// Every thread must call it.
bool take_saved_statistics() {
#ifdef Y
  EACH(i, 4) {
    const int row = first_line + 4 * OWN_LINES + i;
    origins[i] = load(ROW_OF(SAVED_LSE, args.lse_strides, row), 0);
    if (abs(reference_point(origins[i])) > LARGEST_LSE) atomicOr(unknown, 1u);
    shares[i] = OWN_RUN == 0 ? 1 : 0;
    means[i] = saved_mean(row, 4 * OWN_RUN, TILE);
  }
  barrier();
  return unknown == 0;
#else
  return false;
#endif
}

void find_statistics(ivec2 keys) {
  if (!take_saved_statistics()) {
    origins = Real4(-INFINITY);
    shares = means = Real4(0);
    FOR_EACH_ROUND(first_key, keys, TILE) {
      multiply_lines(false, first_key, scores);
      multiply_lines(true, first_key, gradients);
      EACH(j, 4) EACH(i, 4) {
        const Real score = score_at(first_key, j, i);
        if (score != -INFINITY) absorb(i, score, 1, gradients[j][i]);
      }
    }
  }
  weights[OWN_RUN][OWN_LINES] = origins;
  weights[SIDE + OWN_RUN][OWN_LINES] = shares;
  weights[2 * SIDE + OWN_RUN][OWN_LINES] = means;
  barrier();
  origins = Real4(-INFINITY);
  shares = means = Real4(0);
  for (int run = 0; run < SIDE; ++run) {
    EACH(i, 4) absorb(i, weights[run][OWN_LINES][i], weights[SIDE + run][OWN_LINES][i], weights[2 * SIDE + run][OWN_LINES][i]);
  }
  EACH(i, 4) {
    const int row = first_line + 4 * OWN_LINES + i;
    origins[i] = reference_point(origins[i]);
    shares[i] = shares[i] == 0 ? 0 : shares[i] == 1 ? 1 : 1 / shares[i];
    means[i] *= shares[i];
    if (OWN_RUN == 0 && first_column == 0) write_statistics(row, origins[i], shares[i], means[i]);
  }
}
#endif

// A hidden pair weighs -0, which adds nothing and can be told from a weight that underflowed.
#if DOUBLE
#define NEGATIVE_ZERO packDouble2x32(uvec2(0, 0x80000000u))
bool is_hidden(Real weight) { return unpackDouble2x32(weight) == uvec2(0, 0x80000000u); }
#else
#define NEGATIVE_ZERO uintBitsToFloat(0x80000000u)
bool is_hidden(Real weight) { return floatBitsToUint(weight) == 0x80000000u; }
#endif

// From the two products to the weights, and the gradients of the scores.
void differentiate(int first_met) {
  EACH(j, 4) EACH(i, 4) {
    const int row = OWNED ? j : i;
    const Real score = score_at(first_met, j, i);
    const Real weight = exp_of_score(score - origins[row]) * shares[row];
    const Real gradient = weight * (gradients[j][i] - means[row]) * cap_slope(scores[j][i]);
    scores[j][i] = score == -INFINITY ? NEGATIVE_ZERO : weight;
    gradients[j][i] = score == -INFINITY ? NEGATIVE_ZERO : gradient;
  }
}

void add_slab(int which, int base, bool careful) {
  EACH(line, SIDE) {
    const Real4 factors = weights[base + line][OWN_LINES];
    EACH(b, BLOCKS) {
      const Real4 run = slabs[b][line][OWN_RUN];
      EACH(i, 4) {
        if (!(careful && is_hidden(factors[i]))) sums[which][b][i] = fma(Real4(factors[i]), run, sums[which][b][i]);
      }
    }
  }
}

// Adds `factors` times the lines that are met to dq or dk, or with `values` to dv.
void add_lines(bool values, int first_met, Real4 factors[4]) {
  barrier();
  EACH(j, 4) weights[4 * OWN_RUN + j][OWN_LINES] = factors[j];
  for (int base = 0; base < TILE; base += SIDE) {
    EACH(b, BLOCKS) {
      const Real4 run = read_line(MET, values, first_met + base + OWN_LINES, first_column + b * TILE + 4 * OWN_RUN);
      slabs[b][OWN_LINES][OWN_RUN] = run;
      if (any(isnan(run)) || any(isinf(run))) atomicOr(spoilt, 1u);
    }
    barrier();
    if (spoilt == 0) {
      add_slab(int(values), base, false);
    } else {
      add_slab(int(values), base, true);
    }
    barrier();
  }
}

void main() {
  if (args.repairs != 0 && load_bits(SPOILT, WORKGROUP) == 0) return;
  find_lines(WORKGROUP / uint(args.parts), TILE);
  first_column = int(WORKGROUP % uint(args.parts)) * BLOCKS * TILE;
  if (THREAD == 0) spoilt = unknown = 0;
  barrier();
  const ivec2 met = met_between(first_line, first_line + TILE - 1);
#if !OWNS_KEYS
  find_statistics(met);
#endif
  EACH(b, BLOCKS) EACH(i, 4) sums[0][b][i] = sums[1][b][i] = Real4(0);
  FOR_EACH_ROUND(first_met, met, TILE) {
#if OWNS_KEYS
    read_statistics(first_met);
#endif
    multiply_lines(false, first_met, scores);
    multiply_lines(true, first_met, gradients);
    differentiate(first_met);
    add_lines(false, first_met, gradients);
    if (OWNED) add_lines(true, first_met, scores);
  }
  EACH(which, 1 + OWNS_KEYS) EACH(b, BLOCKS) EACH(i, 4) {
    write_gradient(which == 1, first_line + 4 * OWN_LINES + i, first_column + b * TILE + 4 * OWN_RUN, sums[which][b][i]);
  }
}
