// sum and mean.
#include "team_sums.glsl"

void main() {
  join_team();
  Total total = Total(State(0), State(0));
  if (phase == WRITE) total.value = sum_of_partials(args.splits);
  for (Batch batch = first_batch(); phase != WRITE && exists(batch); batch = next(batch)) {
    const Loaded loaded = fetch(advanced(X, line_at[0]), args.along[1], batch);
    precise State sums = State(0);
    [[unroll]] for (int n = 0; n < SLOTS; ++n) sums += unpack(loaded, n);
    accumulate(total, by_line(sums, false));
  }
  State sums = team_sum(total.value);
  if (!leads()) return;
  if (phase == MEASURE) {
    partial(split_index).of[0] = sums;
    return;
  }
  [[unroll]] for (int i = 0; i < LINES; ++i) {
#if !INTEGERS
    if (args.divisor != 1) sums[i] = divide(sums[i], args.divisor);
#endif
    store_value(Y, line_at[1] + i * args.lines[2], sums, i);
  }
}
