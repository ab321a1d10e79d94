// An `ops::Correlation`, with the height in the x of each vector, and the width in its y.
#include "common.glsl"

#define PAIR(name) ivec2(args.down_##name, args.across_##name)
#define INPUTS PAIR(inputs)
#define OUTPUTS PAIR(outputs)
#define TAPS PAIR(taps)
#define ORIGIN PAIR(origin)
#define STRIDE PAIR(stride)
#define DILATION PAIR(dilation)
#define FIRST_TAP PAIR(first_tap)
#define TAP_STEP PAIR(tap_step)

bool inside_image(ivec2 at) { return all(lessThan(uvec2(at), uvec2(INPUTS))); }

// A row-major index as (row, column, outer), in planes of `size`.
ivec3 position_of(uint index, ivec2 size) {
  const uint rows = index / size.y;
  return ivec3(rows % size.x, index % size.y, rows / size.x);
}

// Adds two results of `position_of` without dividing.
ivec3 moved(ivec3 at, ivec3 by, ivec2 size) {
  at += by;
  if (at.y >= size.y) at += ivec3(1, -size.y, 0);
  if (at.x >= size.x) at += ivec3(-size.x, 0, 1);
  return at;
}
