// One pass of `gpu::ScanPlan`, with the formulas of `ops::ScanBackwardCall`. A workgroup has 32
// channels of 16 states, and a thread two of each: its element i is of channel i / 2 and of state
// i % 2.
#include "scan.glsl"

const int CHANNELS = 32, STATES = 16, STEPS = 16;
// The steps whose terms wait in shared memory to be added up.
const int TOGETHER = DOUBLE == 1 ? 1 : 4;
// From one pair of channels' terms to the next. The padding spreads them over the banks.
const int PITCH = STATES / 2 + 1;

// Delta, x, g, and then the slope of softplus or else the head's decay.
shared Real4 by_channel[STEPS][CHANNELS];
shared Real4 by_states[STEPS][STATES / 2];  // Two of b, and two of c.
// Two of dx and two of ddt, or else of db and dc.
shared Real4 terms[TOGETHER][2][CHANNELS / 2 * PITCH];

ivec2 tiles, tile, own;  // Each of the channels, and of the states.
int batch, head;
bvec4 exists;
Real4 a;

ivec2 extents() { return ivec2(args.channels, args.states); }
ivec2 corner() { return tile * ivec2(CHANNELS, STATES); }
Real4 existing(Real4 values) { return mix(Real4(0), values, exists); }

Index in_state(Index outer, int i) {
  const ivec2 at = corner() + own + ivec2(i / 2, i % 2);
  return (outer * args.channels + at.x) * args.states + at.y;
}

Real4 load_state(Operand states, Index outer, bool given) {
  Real4 values = Real4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (given && exists[i]) values[i] = load(states, in_state(outer, i));
  }
  return values;
}

void store_state(Operand states, Index outer, Real4 values) {
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (exists[i]) store(states, in_state(outer, i), values[i]);
  }
}

// No other thread touches it.
layout(buffer_reference, buffer_reference_align = 16) buffer Checkpoint { Real4 value; };
Checkpoint checkpoint(int slot) {
  return Checkpoint(address_of(CHECKPOINTS, 4 * ((slot * args.workgroups + WORKGROUP) * THREADS + LOCAL)));
}

// What lies past the end of the pass, or of an axis, is 0.
void stage(int chunk) {
  const int steps = args.count - chunk * STEPS;
  const Index first = Index(batch) * args.steps + args.first + chunk * STEPS;
  barrier();
  [[unroll]] for (int item = 0; item < STEPS * CHANNELS; item += THREADS) {
    const int t = (item + LOCAL) / CHANNELS;
    const int channel = corner().x + LOCAL % CHANNELS;
    const Index row = (first + t) * HEADS + head;
    const Index at = row * args.channels + channel;
    Real4 step = Real4(0);
    if (t < steps && channel < args.channels) step.xyz = Real4(load(DT, SELECTIVE == 1 ? at : row), load(X, at), load(G, at), 0).xyz;
#if SELECTIVE
    step.w = args.softplus == 1 ? op_sigmoid(step.x) : Real(1);
    step.x = step_size(step.x);
#else
    step.w = op_exp(step.x * load(A, head));
#endif
    by_channel[t][LOCAL % CHANNELS] = step;
  }
  const int t = LOCAL / (STATES / 2);
  const int state = corner().y + own.y;
  const Index at = ((first + t) * GROUPS + head / (HEADS / GROUPS)) * args.states + state;
  Real4 values = Real4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (t < steps && state + i % 2 < args.states) values[i] = load(i < 2 ? B : C, at + i % 2);
  }
  by_states[t][own.y / 2] = values;
  barrier();
}

Real4 decay_by(Real4 x) {
#if DOUBLE
  return Real4(op_exp(x.x), op_exp(x.y), op_exp(x.z), op_exp(x.w));
#else
  // Slow decays are multiplied up over many steps, which would add up the hardware's bias.
  precise vec4 series = 1 + x * fma(fma(fma(x, vec4(1.0 / 24), vec4(1.0 / 6)), x, vec4(0.5)), x, vec4(1));
  return mix(exp(x), series, lessThan(abs(x), vec4(1.0 / 16)));
#endif
}

// A step's values for each of the thread's elements.
struct Step {
  Real4 delta, x, g, slope, decay, b, c;
};

Step step_at(int t) {
  const Real4 low = by_channel[t][own.x], high = by_channel[t][own.x + 1], bc = by_states[t][own.y / 2];
  Step s = Step(Real4(low.xx, high.xx), Real4(low.yy, high.yy), Real4(low.zz, high.zz), Real4(1),
                Real4(low.ww, high.ww), bc.xyxy, bc.zwzw);
#if SELECTIVE
  s.slope = s.decay;
  s.decay = decay_by(s.delta * a);
#endif
  return s;
}

Real4 advanced_state(Real4 h, int t) {
  const Step s = step_at(t);
  precise Real4 next = fma(s.decay, h, s.delta * s.x * s.b);
  return existing(next);
}

// `before` and `after` are the states on either side of step t.
void step_back(int t, Real4 before, Real4 after, inout Real4 q, inout Real4 da) {
  const Step s = step_at(t);
  precise Real4 full = fma(s.g, s.c, q);
  precise Real4 of_drive = full * s.b;
  precise Real4 earlier = full * s.decay;
  precise Real4 e = earlier * before;
  precise Real4 dx = existing(s.delta * of_drive);
  precise Real4 ddt = existing(fma(s.x, of_drive, e * a) * s.slope);
  precise Real4 db = existing(full * (s.delta * s.x));
  precise Real4 dc = existing(s.g * after);
  q = earlier;
  da = fma(e, s.delta, da);
  const int slot = own.x / 2 * PITCH + own.y / 2;
  terms[t % TOGETHER][0][slot] = Real4(dx.xz + dx.yw, ddt.xz + ddt.yw);
  terms[t % TOGETHER][1][slot] = Real4(db.xy + db.zw, dc.xy + dc.zw);
}

// For the steps from `first` of the pass. Half of the threads add over the states, for a pair of
// channels each, and the others over the channels.
void add_terms(int first) {
  const int side = LOCAL / (THREADS / 2);
  const ivec2 pairs = ivec2(CHANNELS, STATES) / 2;
  const ivec2 apart = ivec2(PITCH, 1);
  const int t = LOCAL % (THREADS / 2) / pairs[side];
  const int pair = LOCAL % pairs[side];
  if (t >= TOGETHER || first + t >= args.count) return;
  precise Real4 total = Real4(0);
  for (int k = 0; k < pairs[1 - side]; ++k) total += terms[t][side][pair * apart[side] + k * apart[1 - side]];

  const Index row = (Index(batch) * args.count + first + t) * HEADS + head;
  const int place = corner()[side] + 2 * pair;
  const Operand sums = advanced(side == 0 ? CHANNEL_SUMS : STATE_SUMS,
                                (row * tiles[1 - side] + tile[1 - side]) * extents()[side] + place);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (place + i % 2 < extents()[side]) store(sums, i / 2 * (side == 0 ? args.channel_half : args.state_half) + i % 2, total[i]);
  }
}

void retreat(int chunk, inout Real4 q, inout Real4 da) {
  Real4 h[STEPS + 1];
  h[0] = checkpoint(args.segments + chunk).value;
  stage(chunk);
  [[unroll]] for (int t = 0; t < STEPS; ++t) h[t + 1] = advanced_state(h[t], t);
  [[unroll]] for (int t = STEPS - 1; t >= 0; --t) {
    if (chunk * STEPS + t < args.count) step_back(t, h[t], h[t + 1], q, da);
    if (t % TOGETHER == 0) {
      barrier();
      add_terms(chunk * STEPS + t);
      barrier();
    }
  }
}

void main() {
  tiles = ivec2(ceil_div(args.channels, CHANNELS), ceil_div(args.states, STATES));
  tile = ivec2(WORKGROUP / tiles.y % tiles.x, WORKGROUP % tiles.y);
  head = int(WORKGROUP / tiles.y / tiles.x % HEADS);
  batch = int(WORKGROUP / tiles.y / tiles.x / HEADS);
  own = 2 * ivec2(LOCAL / (STATES / 2), LOCAL % (STATES / 2));
  const ivec2 room = extents() - corner() - own;
  exists = greaterThan(min(room.xxxx - ivec4(0, 0, 1, 1), room.yyyy - ivec4(0, 1, 0, 1)), ivec4(0));
  a = SELECTIVE == 1 ? load_state(A, 0, true) : Real4(load(A, head));

  const Index sequence = Index(batch) * HEADS + head;
  const int segment = args.first / args.segment_steps;
  const int chunks = ceil_div(args.count, STEPS);
  Real4 h = segment == 0 ? load_state(H_GIVEN, sequence, args.has_h0 == 1) : checkpoint(segment).value;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    if (chunk > 0) {
      stage(chunk - 1);
      [[unroll]] for (int t = 0; t < STEPS; ++t) h = advanced_state(h, t);
    }
    if (args.retreats == 1) {
      checkpoint(args.segments + chunk).value = h;
    } else if (chunk > 0 && chunk * STEPS % args.segment_steps == 0) {
      checkpoint(chunk * STEPS / args.segment_steps).value = h;
    }
  }
  if (args.retreats == 0) return;

  const bool last = segment == args.segments - 1;
  Real4 q = last ? load_state(GH, sequence, args.has_gh == 1) : checkpoint(0).value;
  Real4 da = Real4(0);
  for (int chunk = chunks - 1; chunk >= 0; --chunk) retreat(chunk, q, da);
  checkpoint(0).value = q;
  const Index in_da = Index(head) * args.batch + batch;
  store_state(DA_SUMS, in_da, load_state(DA_SUMS, in_da, !last) + da);
  if (segment == 0 && args.has_h0 == 1) store_state(DH0, sequence, q);
}
