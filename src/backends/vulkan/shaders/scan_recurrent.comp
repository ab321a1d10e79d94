// Either scan, one step at a time. A subgroup takes a channel, and each lane HELD of its states.
#include "scan.glsl"

#define EACH_STATE(statement)                                        \
  [[unroll]] for (int i = 0; i < HELD; ++i) {                        \
    const int state = i * SUBGROUP + int(gl_SubgroupInvocationID);   \
    if (state < args.states) statement;                              \
  }

void main() {
  const uint across = ceil_div(args.channels, THREADS / SUBGROUP);
  const int channel = int(WORKGROUP % across * (THREADS / SUBGROUP) + gl_SubgroupID);
  const uint head = WORKGROUP / across % HEADS;
  const uint batch = WORKGROUP / across / HEADS;
  const uint group = head / (HEADS / GROUPS);
  if (channel >= args.channels) return;

  precise Real h[HELD];
  EACH_STATE(h[i] = initial_state(batch, head, channel, state))
#if SELECTIVE
  Real a[HELD];
  EACH_STATE(a[i] = load(A, channel * args.strides_A[0] + state))
#else
  const Real a = load(A, head);
#endif
  // lavapipe reads a loop's uniform addresses even if it runs no step, and they may then be null.
  if (args.steps > 0) for (int t = 0; t < args.steps; ++t) {
    const Index dt = batch * args.strides_DT[0] + t * args.strides_DT[1];
    const Operand b = advanced(B, BY_STEP(args.strides_B, batch, t, group));
    const Operand c = advanced(C, BY_STEP(args.strides_C, batch, t, group));
#if SELECTIVE
    const Real delta = step_size(load(DT, dt + channel));
#define DECAY op_exp(delta * a[i])
#else
    const Real delta = load(DT, dt + head);
    const Real decay = op_exp(delta * a);
#define DECAY decay
#endif
    precise Real drive = delta * load(X, BY_STEP(args.strides_X, batch, t, head) + channel);
    precise Real sum = 0;
    EACH_STATE(sum = fma(h[i] = fma(DECAY, h[i], drive * load(b, state)), load(c, state), sum))
    sum = subgroupAdd(sum);
    if (subgroupElect()) store(Y, BY_STEP(args.strides_Y, batch, t, head) + channel, sum);
  }
  EACH_STATE(store_state(batch, head, channel, state, h[i]))
}
