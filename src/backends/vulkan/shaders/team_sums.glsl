// team.glsl, for shaders whose state is four numbers: floats, or with INTEGERS i64.
#if INTEGERS
#define State i64vec4
#elif DOUBLE
#define State dvec4
#else
#define State vec4
#endif
#include "team.glsl"

State combine(State a, State b, bool maximum) {
  precise State sum = a + b;
  return maximum ? max(a, b) : sum;
}

State shuffle_xor(State value, uint distance) {
#if INTEGERS
  return shuffle_wide(value, distance);
#elif COLUMNS || defined(SCANS) || defined(SEVERAL_SUMS)
  return subgroupShuffleXor(value, distance);
#else
  return State(subgroupShuffleXor(value.x, distance));
#endif
}

// Gives each lane the result for its line.
State by_line(State lanes, bool maximum) {
  if (COLUMNS) return lanes;
  lanes = combine(lanes, lanes.zwxy, maximum);
  return combine(lanes, lanes.yxwz, maximum).xxxx;
}

// The lanes must already be by line.
State team_sum(State value) {
  value = team_reduce(value, false);
  return COLUMNS ? value : value.xxxx;
}

// A sum that keeps what rounding takes from it, so that it may have any number of terms.
struct Total {
  State value;
  State lost;
};

void accumulate(inout Total total, State term) {
  precise State whole = term + total.lost;
  precise State sum = total.value + whole;
#if !INTEGERS
  precise State lost = whole - (sum - total.value);
  total.lost = mix(State(0), lost, lessThan(abs(sum), State(INFINITY)));
#endif
  total.value = sum;
}

// This thread's share of the splits below `count`.
State sum_of_partials(int count) {
  precise State sum = State(0);
  for (int split = member; split < count; split += members) sum += partial(split).of[0];
  return sum;
}
