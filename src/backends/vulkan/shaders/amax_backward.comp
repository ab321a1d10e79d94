// The gradient of amax_to_shape, from g in X and the input in FORWARD, which lies as Y does. A thread
// measures its batches, and then writes them from the last, which it still holds, to the first.
#include "common.glsl"

// The largest of some elements, and how many tie for it, or NaN if one of them is NaN.
struct State {
  Real4 largest;
  Real4 ties;
};
#include "team.glsl"

State combine(State a, State b, bool maximum) {
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const Real top = pick(is_less(a.largest[i], b.largest[i]), b.largest[i], a.largest[i]);
    precise Real ties = a.ties[i] * op_equal(a.largest[i], top) + b.ties[i] * op_equal(b.largest[i], top);
    a.largest[i] = top;
    a.ties[i] = ties;
  }
  return a;
}

State shuffle_xor(State value, uint distance) {
  return State(subgroupShuffleXor(value.largest, distance), subgroupShuffleXor(value.ties, distance));
}

void main() {
  join_team();
  Real4 g;
  [[unroll]] for (int i = 0; i < 4; ++i) g[i] = load(X, line_at[2] + (COLUMNS ? i * args.lines[3] : 0));
  const Operand line = advanced(FORWARD, line_at[0]);
  const Index step = args.along[1];

  State peak = State(Real4(-INFINITY), Real4(0));
  for (int split = member; phase == WRITE && split < args.splits; split += members) {
    peak = combine(peak, partial(split).of[0], true);
  }
  Loaded x;
  for (Batch batch = first_batch(); phase != WRITE && exists(batch); batch = next(batch)) {
    x = fetch(line, step, batch);
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      const Real4 values = unpack(x, n);
      const bvec4 inside = lanes_of(batch, n);
      const Real4 ties = mix(Real4(1), values, isnan(values));
      peak = combine(peak, State(mix(Real4(-INFINITY), values, inside), mix(Real4(0), ties, inside)), true);
    }
  }
  if (!COLUMNS && phase != WRITE) {
    peak = combine(peak, State(peak.largest.zwxy, peak.ties.zwxy), true);
    peak = combine(peak, State(peak.largest.yxwz, peak.ties.yxwz), true);
  }
  peak = team_reduce(peak, true);
  if (phase == MEASURE) {
    if (leads()) partial(split_index).of[0] = peak;
    return;
  }

  Real4 shares;
  [[unroll]] for (int i = 0; i < 4; ++i) shares[i] = divide(g[i], peak.ties[i]);
  bool holds = phase == WHOLE;
  for (Batch batch = last_batch(); exists(batch); batch = previous(batch), holds = false) {
    if (!holds) x = fetch(line, step, batch);
    Real4 dx[SLOTS];
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      const Real4 values = unpack(x, n);
      [[unroll]] for (int i = 0; i < 4; ++i) {
        dx[n][i] = either_holds(is_equal(values[i], peak.largest[i]), isnan(peak.ties[i])) ? shares[i] : 0;
      }
    }
    write(advanced(Y, line_at[1]), step, batch, dx);
  }
}
