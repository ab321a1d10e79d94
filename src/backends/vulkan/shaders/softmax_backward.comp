// The gradients of the softmaxes, from g in X and the output in FORWARD. A thread sums its batches,
// and then writes them from the last, which it still holds, to the first.
#include "team_sums.glsl"

bool logarithm = LOGARITHM != 0;
Loaded g, y;

void hold(Batch batch) {
  y = fetch(advanced(FORWARD, line_at[0]), args.steps[0], batch);
  g = fetch(advanced(X, line_at[2]), args.steps[2], batch);
}

State exp_of(State x) {
  [[unroll]] for (int i = 0; i < 4; ++i) x[i] = exp_of_score(x[i]);
  return x;
}

void main() {
  join_team();
  Total total = Total(State(0), State(0));
  if (phase == WRITE) total.value = sum_of_partials(args.splits);
  for (Batch batch = first_batch(); phase != WRITE && exists(batch); batch = next(batch)) {
    hold(batch);
    precise State sums = State(0);
    [[unroll]] for (int n = 0; n < SLOTS; ++n) sums += unpack(g, n) * (logarithm ? State(1) : unpack(y, n));
    accumulate(total, by_line(sums, false));
  }
  const State sum = team_sum(total.value);
  if (phase == MEASURE) {
    if (leads()) partial(split_index).of[0] = sum;
    return;
  }

  bool holds = phase == WHOLE;
  for (Batch batch = last_batch(); exists(batch); batch = previous(batch), holds = false) {
    if (!holds) hold(batch);
    precise State dx[SLOTS];
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      dx[n] = logarithm ? unpack(g, n) - exp_of(unpack(y, n)) * sum : unpack(y, n) * (unpack(g, n) - sum);
    }
    write(advanced(Y, line_at[1]), args.steps[1], batch, dx);
  }
}
