// softmax and log_softmax. A thread measures its batches against a running maximum, and then writes
// them from the last, which it still holds, to the first.
bool logarithm = LOGARITHM != 0;
#include "softmax.glsl"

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
