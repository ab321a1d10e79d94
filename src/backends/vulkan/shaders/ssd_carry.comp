// Replaces what each chunk adds to four channels of a state by what they are when it begins.
#include "scan.glsl"

const int AHEAD = 8;

void main() {
  if (global_thread() >= args.runs) return;
  const int chunks = (args.steps - 1) / 128 + 1;
  const Index size = Index(args.states) * args.channels;
  const Index sequence = quotient(global_thread() * 4, size);
  const Index within = global_thread() * 4 - sequence * size;
  const uint batch = uint(sequence) / HEADS;
  const uint head = uint(sequence) % HEADS;
  const int state = int(quotient(within, args.channels));
  const int channel = int(within - Index(state) * args.channels);
  const Operand states = advanced(STATES, sequence * chunks * size + within);

  vec4 h;
  [[unroll]] for (int i = 0; i < 4; ++i) h[i] = initial_state(batch, head, channel + i, state);
  for (int first = 0; first < chunks; first += AHEAD) {
    vec4 added[AHEAD];
    float decays[AHEAD];
    [[unroll]] for (int k = 0; k < AHEAD; ++k) {
      const int chunk = min(first + k, chunks - 1);
      added[k] = load4(states, chunk * size);
      decays[k] = load(DECAYS, sequence * chunks + chunk);
    }
    [[unroll]] for (int k = 0; k < AHEAD; ++k) {
      if (first + k < chunks) {
        store4(states, (first + k) * size, h);
        h = fma(vec4(decays[k]), h, added[k]);
      }
    }
  }
  [[unroll]] for (int i = 0; i < 4; ++i) store_state(batch, head, channel + i, state, h[i]);
}
