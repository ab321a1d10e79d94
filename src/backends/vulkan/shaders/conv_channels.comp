// Puts 16 bytes of SOURCE's channels side by side, with zeros after the last: as they are if
// HALVES, else as f32. See `gpu::ConvRuns`.
#include "common.glsl"

const int COUNT = HALVES == 1 ? 8 : 4;

void main() {
  if (global_thread() >= args.count) return;
  uint rest = uint(global_thread());
  Index offset = 0;
  int first = 0;
  [[unroll]] for (int axis = 4; axis >= 0; --axis) {
    const uint position = rest % uint(args.extents[axis]);
    if (axis == 1) first = int(position) * COUNT;
    offset += (axis == 1 ? uint(first) : position) * args.strides[axis];
    rest /= uint(args.extents[axis]);
  }
  uvec4 run = uvec4(0);
  [[unroll]] for (int i = 0; i < COUNT; ++i) {
    const Index at = offset + i * args.strides[1];
#if HALVES
    run[i / 2] |= first + i < args.channels ? load_u16(SOURCE.address + 2 * at) << i % 2 * 16 : 0u;
#else
    run[i] = first + i < args.channels ? floatBitsToUint(load(SOURCE, at)) : 0u;
#endif
  }
  Bits128(RUNS.address + 16 * global_thread()).value = run;
}
