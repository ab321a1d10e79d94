// cross_entropy of the rows of X, by a `gpu::LossPlan`. DLOGITS is optional, and so are the COUNT that
// divides it and the SCALES. A thread measures its batches against a running maximum, and then writes
// them from the last, which it still holds, to the first.
const bool logarithm = false;
#include "softmax.glsl"

void main() {
  join_team();
  const Index row = live ? own_team : 0;
  const Index target = load_integer(Operand(TARGETS.address, args.target_type), row);
  largest = LOWEST;
  total = State(0);
  for (Batch batch = first_batch(); exists(batch); batch = next(batch)) measure(batch);

  const bool counts = target != args.ignore_index && target >= 0 && target < args.line_length;
  if (!counts && target != args.ignore_index) report_fault();
  const Real picked = counts ? load(X, line_at[0] + target) : 0;
  precise Real scale = args.scale;
#ifdef SCALES
  scale *= load(SCALES, row * args.scale_step);
#endif
#ifdef COUNT
  scale = divide(scale, load(COUNT, 0));
#endif
  subgroupBarrier();  // An output may lie over what was just read.
  const State origin = largest;  // Of the weights that this thread holds.
  rise_to(team_reduce(largest, true).xxxx);
  total = team_sum(total);
  if (leads()) {
    precise Real loss = op_log1p(total.x - 1) - (picked - largest.x);
    store(LOSSES, row, counts ? loss : 0);
  }

#ifdef DLOGITS
  precise State factor = fading(origin, largest) * divide(scale, total.x);
  bool holds = true;
  for (Batch batch = last_batch(); exists(batch); batch = previous(batch), holds = false) {
    if (!holds) hold(batch);
    const int own_place = int(clamp(target - batch.first, Index(-1), Index(stride)));
    [[unroll]] for (int n = 0; n < SLOTS; ++n) {
      precise State result = (holds ? held[n] : weights_of(held[n], origin)) * factor;
      result -= mix(State(0), State(scale), equal(places(n), ivec4(own_place)));
      held[n] = counts ? result : State(0);
    }
    write(advanced(DLOGITS, line_at[1]), 1, batch, held);
  }
#endif
}
