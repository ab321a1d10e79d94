// selective_scan on 16 channels of 16 states, two states a thread. What threads share is worked out
// once and passes through shared memory, 32 steps at a time, while the next 32 are loaded.
#include "scan.glsl"

const int WIDTH = 16;
const int STEPS = 32;
const int ROWS = THREADS / WIDTH;  // The steps that are staged side by side.
const int SHARE = STEPS / ROWS;

shared vec2 delta_and_drive[STEPS][WIDTH];
shared vec4 b_and_c[STEPS][WIDTH / 2];
shared vec4 partial_sums[STEPS][THREADS / 4];

// A thread stages one column, which is a channel and a state, and scans another channel.
int column;
int row;
Operand x, dt, b, c;
uvec4 next[SHARE];
vec2 rates;
vec2 h;

// As bits, since widening them here would wait for the loads.
void fetch(int first) {
  [[unroll]] for (int i = 0; i < SHARE; ++i) {
    const Index t = min(first + row + i * ROWS, args.steps - 1);
    next[i] = uvec4(load_bits(x, t * args.strides_X[1]), load_bits(dt, t * args.strides_DT[1]),
                    load_bits(b, t * args.strides_B[1]), load_bits(c, t * args.strides_C[1]));
  }
}

float widen(uint bits) { return X.type == F32 ? uintBitsToFloat(bits) : widen_halves(bits, X.type).x; }

void stage() {
  [[unroll]] for (int i = 0; i < SHARE; ++i) {
    const int t = row + i * ROWS;
    const float delta = step_size(widen(next[i].y));
    delta_and_drive[t][column] = vec2(delta, delta * widen(next[i].x));
    b_and_c[t][column / 2][column % 2] = widen(next[i].z);
    b_and_c[t][column / 2][column % 2 + 2] = widen(next[i].w);
  }
}

float advance(int t) {
  const vec2 step = delta_and_drive[t][LOCAL / 8];
  const vec4 bc = b_and_c[t][LOCAL % 8];
  precise vec2 advanced_h = fma(exp2(step.x * rates), h, step.y * bc.xy);
  h = advanced_h;
  precise float sum = fma(h.x, bc.z, h.y * bc.w);
  return sum;
}

void main() {
  const uint across = ceil_div(args.channels, WIDTH);
  const uint batch = WORKGROUP / across;
  const int first_channel = int(WORKGROUP % across) * WIDTH;
  column = LOCAL % WIDTH;
  row = LOCAL / WIDTH;
  // Threads past the last channel repeat it, and write nothing.
  const int staged = min(first_channel + column, args.channels - 1);
  const int scanned = min(first_channel + LOCAL / 8, args.channels - 1);
  const int state = LOCAL % 8 * 2;
  x = advanced(X, batch * args.strides_X[0] + staged);
  dt = advanced(DT, batch * args.strides_DT[0] + staged);
  b = advanced(B, batch * args.strides_B[0] + column);
  c = advanced(C, batch * args.strides_C[0] + column);
  if (args.steps > 0) fetch(0);
  [[unroll]] for (int i = 0; i < 2; ++i) {
    h[i] = initial_state(batch, 0, scanned, state + i);
    rates[i] = load(A, scanned * args.strides_A[0] + state + i) * 1.44269504088896341;
  }

  for (int first = 0; first < args.steps; first += STEPS) {
    stage();
    barrier();
    if (args.steps - first > STEPS) fetch(first + STEPS);
    if (args.steps - first >= STEPS) {
      // Loads are not moved above stores to shared memory, so those wait until the end.
      float sums[STEPS];
      [[unroll]] for (int t = 0; t < STEPS; ++t) sums[t] = advance(t);
      [[unroll]] for (int t = 0; t < STEPS; ++t) partial_sums[t][LOCAL >> 2][LOCAL & 3] = sums[t];
    } else {
      for (int t = 0; t < args.steps - first; ++t) partial_sums[t][LOCAL >> 2][LOCAL & 3] = advance(t);
    }
    barrier();
    [[unroll]] for (int i = 0; i < SHARE; ++i) {
      const int t = row + i * ROWS;
      precise vec4 sums = partial_sums[t][2 * column] + partial_sums[t][2 * column + 1];
      precise float sum = (sums.x + sums.y) + (sums.z + sums.w);
      if (t < args.steps - first && first_channel + column == staged) {
        store(Y, BY_STEP(args.strides_Y, batch, first + t, 0) + staged, sum);
      }
    }
  }
  [[unroll]] for (int i = 0; i < 2; ++i) {
    if (first_channel + LOCAL / 8 == scanned) store_state(batch, 0, scanned, state + i, h[i]);
  }
}
