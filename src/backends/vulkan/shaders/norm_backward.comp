// rms_norm_backward and layer_norm_backward (CENTRED), by a `gpu::NormBackwardPlan`, from g in X and
// the input in FORWARD. SCALED and ADDS say whether WEIGHT and RESIDUAL count, and SUMS how many
// of dweight and dbias there are. A row that is one batch is read once, and the sums over rows then
// stay in registers.
#define SEVERAL_SUMS
#include "team_sums.glsl"
#include "team_vectors.glsl"

bool centred = CENTRED != 0, scales = SCALED != 0, adds = ADDS != 0;
int sum_count = SUMS;
Loaded x, g;
State weights[SLOTS];
State sums[2][SLOTS];
Real pivot = 0, mean = 0;
Index width = args.line_length;

void hold(Batch batch) {
  x = fetch(advanced(FORWARD, line_at[0]), 1, batch);
  g = fetch(advanced(X, line_at[2]), 1, batch);
  if (scales) weights = read_vector(WEIGHT, 1, batch);
}

// 0 beyond the end of the batch.
State distances(Batch batch, int n) {
  if (!centred) return unpack(x, n);
  precise State values = unpack(x, n) - pivot - mean;
  return mix(State(0), values, lanes_of(batch, n));
}

State weighted(int n) {
  precise State u = scales ? unpack(g, n) * weights[n] : unpack(g, n);
  return u;
}

Operand terms_of(int sum) { return advanced(TERMS, (own_team * sum_count + sum) * width); }

void store_sums(Batch batch) {
  [[unroll]] for (int s = 0; s < 2; ++s) {
    if (s < sum_count) write_vector(terms_of(s), batch, sums[s]);
  }
}

void take_row(bool is_first) {
  const bool is_held = only_runs > 0;
  // Measuring from the first element keeps the mean's digits when it dwarfs the spread.
  if (centred) {
    pivot = load(FORWARD, line_at[0]);
    mean = 0;
    precise Real total = 0;
    for (Batch batch = first_batch(); exists(batch); batch = next(batch)) {
      hold(batch);
      precise State part = State(0);
      [[unroll]] for (int n = 0; n < SLOTS; ++n) part += distances(batch, n);
      total += by_line(part, false).x;
    }
    precise Real centre = team_reduce(State(total), false).x * args.share;
    mean = centre;
  }

  // Of the squared distances, of their products with u, and of u.
  precise State totals = State(0);
  for (Batch batch = first_batch(); exists(batch); batch = next(batch)) {
    if (!is_held || !centred) hold(batch);
    precise State squares = State(0), products = State(0), plain = State(0);
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      const State d = distances(batch, n), u = weighted(n);
      squares = fma(d, d, squares);
      products = fma(d, u, products);
      if (centred) plain += u;
    }
    totals += State(by_line(squares, false).x, by_line(products, false).x, by_line(plain, false).x, 0);
  }
  totals = team_reduce(totals, false) * args.share;
  precise Real variance = totals.x + args.eps;
  const Real r = inversesqrt(variance);
  precise Real slope = totals.y * r;

  for (Batch batch = first_batch(); exists(batch); batch = next(batch)) {
    if (!is_held) {
      hold(batch);
      const Batch earlier = Batch(batch.first, is_first ? 0 : batch.size);
      [[unroll]] for (int s = 0; s < 2; ++s) {
        if (s < sum_count) sums[s] = read_vector(terms_of(s), 1, earlier);
      }
    }
    Loaded residual;
    if (adds) residual = fetch(advanced(RESIDUAL, line_at[3]), 1, batch);
    precise State dx[SLOTS];
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      if (!has(batch, n)) continue;
      precise State z = distances(batch, n) * r;
      if (sum_count > 0) sums[0][n] = fma(unpack(g, n), z, sums[0][n]);
      if (sum_count > 1) sums[1][n] += unpack(g, n);
      dx[n] = (weighted(n) - totals.z - z * slope) * r;
      if (adds) dx[n] += unpack(residual, n);
    }
    write(advanced(Y, line_at[1]), 1, batch, dx);
    if (!is_held) store_sums(batch);
  }
}

void main() {
  join_team();
  [[unroll]] for (int s = 0; s < 2; ++s) {
    [[unroll]] for (int n = 0; n < SLOTS; ++n) sums[s][n] = State(0);
  }
  const Index rows = args.line_count, teams = args.teams;
  for (Index first_row = 0; first_row < rows; first_row += teams) {
    go_to_line(first_row + own_team, first_row + own_team < rows);
    take_row(first_row == 0);
  }
  live = own_team < rows;
  if (only_runs > 0) store_sums(first_batch());
}
