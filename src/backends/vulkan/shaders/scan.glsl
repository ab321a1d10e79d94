// Where the scans' operands have their rows. With SELECTIVE they lack the axis of heads and groups.
#include "math.glsl"

// For shaders that use no subgroups. With THREAD, ssd_output.comp takes twice as long on an H200.
#define LOCAL int(gl_LocalInvocationID.x)

#if SELECTIVE
#define HEADS 1
#define GROUPS 1
#define BY_STEP(strides, batch, step, head) (Index(batch) * strides[0] + Index(step) * strides[1])
#define BY_CHANNEL(strides, batch, head, channel) BY_STEP(strides, batch, channel, 0)

Real step_size(Real dt) {
#if DOUBLE
  precise Real rest = op_log1p(op_exp(-abs(dt)));
#else
  // log(1 + e) is 2 atanh(s), whose series needs no branch.
  precise float e = exp(-abs(dt));
  precise float s = e / (2 + e);
  precise float rest = 0;
  [[unroll]] for (int k = 13; k > 0; k -= 2) rest = fma(rest, s * s, 2.0 / k);
  rest *= s;
#endif
  precise Real softplus = max(dt, 0) + rest;
  return args.softplus != 0 ? softplus : dt;
}
#else
#define HEADS args.heads
#define GROUPS args.groups
#define BY_STEP(strides, batch, step, head) \
  (Index(batch) * strides[0] + Index(step) * strides[1] + Index(head) * strides[2])
#define BY_CHANNEL BY_STEP
#endif

Real initial_state(uint batch, uint head, int channel, int state) {
#ifdef H0
  return load(H0, BY_CHANNEL(args.strides_H0, batch, head, channel) + state);
#else
  return 0;
#endif
}

#ifdef H
void store_state(uint batch, uint head, int channel, int state, Real value) {
  store(H, BY_CHANNEL(args.strides_H, batch, head, channel) + state, value);
}
#endif
