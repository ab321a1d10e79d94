// The running maximum and sum that softmax shares with cross_entropy. The shader first declares
// `logarithm`, without which `held` ends up as weights.
#include "team_sums.glsl"

// Being finite, it turns an entry of -inf into 0 and not NaN.
#if DOUBLE
#define LOWEST State(uint64BitsToDouble(0xffeffffffffffffful))
#else
#define LOWEST State(uintBitsToFloat(0xff7fffffu))
#endif

State held[SLOTS];
State largest;
State total;

State weights_of(State scores, State origin) {
  precise State x = scores - origin;
#if DOUBLE
  State weights;
  [[dont_unroll]] for (int i = 0; i < 4; ++i) weights[i] = exp_of_score(x[i]);
  return weights;
#else
  return exp(x);
#endif
}

// For factors that are the same in all of a line's lanes. They are exactly 1 where nothing rose.
State fading(State from, State to) {
  const State factors = mix(weights_of(from, to), State(1), equal(from, to));
  return COLUMNS ? factors : factors.xxxx;
}

void rise_to(State risen) {
  precise State faded = total * fading(largest, risen);
  total = faded;
  largest = risen;
}

void hold(Batch batch) {
  const Loaded loaded = fetch(advanced(X, line_at[0]), args.steps[0], batch);
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    held[n] = unpack(loaded, n);
    if (SCATTERED) held[n] = mix(State(-INFINITY), held[n], lanes_of(batch, n));
  }
}

void measure(Batch batch) {
  hold(batch);
  State risen = largest;
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    if (has(batch, n)) risen = max(risen, held[n]);
  }
  rise_to(by_line(risen, true));
  precise State sums = State(0);
  [[unroll]] for (int n = 0; n < SLOTS; ++n) {
    if (!has(batch, n)) continue;
    const State weights = weights_of(held[n], largest);
    sums += weights;
    if (!logarithm) held[n] = weights;
  }
  total = combine(total, by_line(sums, false), false);
}
