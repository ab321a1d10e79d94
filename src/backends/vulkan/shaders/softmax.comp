// softmax and log_softmax. A thread measures its batches against a running maximum, and then writes
// them from the last, which it still holds, to the first.
#include "team_sums.glsl"

// Being finite, it turns an entry of -inf into 0 and not NaN.
#if DOUBLE
#define LOWEST State(uint64BitsToDouble(0xffeffffffffffffful))
#else
#define LOWEST State(uintBitsToFloat(0xff7fffffu))
#endif

bool logarithm = LOGARITHM != 0;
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

void main() {
  join_team();
  largest = LOWEST;
  total = State(0);
  for (int split = member; phase == WRITE && split < args.splits; split += members) {
    Partial part = partial(split);
    rise_to(max(largest, part.of[0]));
    total = fma(part.of[1], fading(part.of[0], largest), total);
  }
  for (Batch batch = first_batch(); phase != WRITE && exists(batch); batch = next(batch)) measure(batch);

  State origin = largest;  // Of the weights that this thread holds.
  const State highest = team_reduce(largest, true);
  rise_to(COLUMNS ? highest : highest.xxxx);
  total = team_sum(total);
  if (phase == MEASURE) {
    if (!leads()) return;
    partial(split_index).of[0] = largest;
    partial(split_index).of[1] = total;
    return;
  }

  if (phase == WRITE) origin = largest;
  precise State factor = fading(origin, largest) * (1 / total);
  if (logarithm) {
    [[unroll]] for (int i = 0; i < LINES; ++i) factor[i] = op_log1p(total[i] - 1);
    if (!COLUMNS) factor = factor.xxxx;
  }
  bool holds = phase == WHOLE;
  for (Batch batch = last_batch(); exists(batch); batch = previous(batch), holds = false) {
    if (!holds) {
      hold(batch);
      [[unroll]] for (int n = 0; n < SLOTS; ++n) {
        if (!logarithm) held[n] = weights_of(held[n], origin);
      }
    }
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      precise State result = logarithm ? held[n] - largest - factor : held[n] * factor;
      held[n] = result;
    }
    write(advanced(Y, line_at[1]), args.steps[1], batch, held);
  }
}
