// A split line's first dispatch writes nothing but each split's sum.
#define SCANS
#include "team_sums.glsl"

// Gives the sum over the members before this one, and makes `value` the sum over all.
State team_scan(inout State value) {
  precise State before = State(0);
  // Each step doubles a group of members, whose upper half takes on the lower half's total.
  for (int distance = 1; distance < in_subgroup(); distance *= 2) {
    const State other = shuffle_xor(value, distance * spacing());
    if ((member & distance) != 0) before += other;
    value = combine(value, other, false);
  }
  if (subgroups() == 1) return before;
  publish(value);
  precise State earlier = State(0);
  precise State total = State(0);
  for (int first = 0; first < subgroups(); first += sharers()) {
    const int i = first + (member & (sharers() - 1));
    if (i < member >> in_subgroup_bits()) earlier += published(i);
    total += published(i);
  }
  value = among(sharers(), total, false);
  return combine(among(sharers(), earlier, false), before, false);
}

// Each lane plus those below it.
State running_sum(State lanes) {
  precise State sums = lanes;
  [[unroll]] for (int i = 1; i < 4; ++i) sums[i] += sums[i - 1];
  return sums;
}

void main() {
  join_team();
  const Operand x = advanced(X, line_at[0]);
  Batch batch = first_batch();
  Loaded coming = fetch(x, args.steps[0], batch);
  Total carry = Total(State(0), State(0));
  if (phase == WRITE) carry.value = team_sum(sum_of_partials(split_index));

  for (; exists(batch); batch = next(batch)) {
    // Each thread sums the elements that follow one another: its four columns, or its four runs.
    precise State sums[SLOTS];
    State own;
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      sums[n] = COLUMNS ? unpack(coming, n) : running_sum(unpack(coming, n));
      if (COLUMNS ? n > 0 : n % PAIR > 0) sums[n] += COLUMNS ? sums[max(n - 1, 0)] : sums[max(n - 1, 0)].wwww;
      if (COLUMNS) own = sums[n]; else own[n / PAIR] = sums[n].w;
    }
    // The next batch is on its way while the team waits for its members.
    if (only_runs == 0) coming = fetch(x, args.steps[0], next(batch));
    if (phase == MEASURE) {
      accumulate(carry, by_line(own, false));
      continue;
    }

    precise State bases = team_scan(own);
    if (!COLUMNS) {
      own = running_sum(own);
      bases += State(0, own.xyz);
    }
    bases += carry.value;
    accumulate(carry, COLUMNS ? own : own.wwww);
    [[unroll]] for (int n = 0; n < SLOTS; ++n) sums[n] += COLUMNS ? bases : State(bases[n / PAIR]);
    write(advanced(Y, line_at[1]), args.steps[1], batch, sums);
  }

  if (phase != MEASURE) return;
  const State sum = team_sum(carry.value);
  if (leads()) partial(split_index).of[0] = sum;
}
