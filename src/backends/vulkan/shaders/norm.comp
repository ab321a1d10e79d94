// rms_norm, add_rms_norm (with RESIDUAL and SUM) and layer_norm (CENTRED). WEIGHT and BIAS_ROW are
// optional. A thread measures its batches, and then writes them from the last, which it still
// holds, to the first.
#include "team_sums.glsl"
#include "team_vectors.glsl"

State held[SLOTS];

// Of some elements' distances from the pivot, which is a row's first element. Measuring from there
// keeps the mean's digits when it dwarfs the spread. Unless CENTRED, there are only squares.
Real pivot = 0, count = 0, mean = 0;
Real squares = 0;  // About that mean.

void merge(Real other_count, Real other_mean, Real other_squares) {
  precise Real merged = squares + other_squares;
  if (CENTRED == 1 && other_count > 0) {
    precise Real gap = other_mean - mean;
    precise Real share = count == 0 ? 1 : other_count / (count + other_count);
    merged += gap * count * share * gap;
    precise Real moved = mean + gap * share;
    mean = moved;
    count += other_count;
  }
  squares = merged;
}

void hold(Batch batch) {
  const Loaded loaded = fetch(advanced(X, line_at[0]), args.steps[0], batch);
#ifdef RESIDUAL
  const Loaded addends = fetch(advanced(RESIDUAL, line_at[2]), args.steps[2], batch);
#endif
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    precise State values = unpack(loaded, n);
#ifdef RESIDUAL
    values += unpack(addends, n);
#if PAIRED
    // The norm is of the sum as it is stored.
    values = rounded_as(values, X.type);
#endif
#endif
    if (CENTRED == 1) values -= pivot;
    held[n] = values;
  }
}

// Beyond the end of a batch, distances are 0. Whole runs there are skipped, which comes to the same.
State inside(State distances, Batch batch, int n) {
  return SCATTERED ? mix(State(0), distances, lanes_of(batch, n)) : distances;
}

void measure(Batch batch) {
  hold(batch);
  Real elements = 0;
  precise Real centre = 0;
  precise State sums = State(0);
#if CENTRED
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    if (!has(batch, n)) continue;
    sums += inside(held[n], batch, n);
    elements += SCATTERED ? Real(min(batch.size - place(n), 4)) : 4;
  }
  centre = by_line(sums, false).x / max(elements, Real(1));
  sums = State(0);
#endif
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    precise State distances = CENTRED == 1 ? inside(held[n] - centre, batch, n) : held[n];
    if (CENTRED == 0 || has(batch, n)) sums = fma(distances, distances, sums);
  }
  merge(elements, centre, by_line(sums, false).x);
}

void finish(Batch batch, Real factor) {
#ifdef WEIGHT
  const State weights[SLOTS] = read_vector(WEIGHT, args.weight_step, batch);
#endif
#ifdef BIAS_ROW
  const State biases[SLOTS] = read_vector(BIAS_ROW, args.bias_step, batch);
#endif
  precise State results[SLOTS];
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    results[n] = (CENTRED == 1 ? held[n] - mean : held[n]) * factor;
#ifdef WEIGHT
    results[n] *= weights[n];
#endif
#ifdef BIAS_ROW
    results[n] += biases[n];
#endif
  }
#ifdef SUM
  write(advanced(SUM, line_at[3]), args.steps[3], batch, held);
#endif
  write(advanced(Y, line_at[1]), args.steps[1], batch, results);
}

void main() {
  join_team();
  if (CENTRED == 1) pivot = phase == WRITE ? partial(0).of[0].w : load(X, line_at[0]);
  for (int split = member; phase == WRITE && split < args.splits; split += members) {
    const State part = partial(split).of[0];
    merge(part.x, part.y, part.z);
  }
  for (Batch batch = first_batch(); phase != WRITE && exists(batch); batch = next(batch)) measure(batch);

  precise Real spread = squares;
#if CENTRED
  precise Real weighted = count * mean;
  precise Real whole_mean = team_sum(State(weighted)).x * (phase == MEASURE ? divide(1, Real(end - begin)) : args.share);
  spread += (mean - whole_mean) * count * (mean - whole_mean);
  mean = whole_mean;
#endif
  spread = team_sum(State(spread)).x;
  if (phase == MEASURE) {
    if (leads()) partial(split_index).of[0] = State(Real(end - begin), mean, spread, pivot);
    return;
  }

  precise Real variance = spread * args.share + args.eps;
  const Real factor = inversesqrt(variance);
  bool holds = phase == WHOLE;
  for (Batch batch = last_batch(); exists(batch); batch = previous(batch), holds = false) {
    if (!holds) hold(batch);
    finish(batch, factor);
  }
}
