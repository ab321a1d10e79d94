// What the shaders of an `ops::PixelSum` share.
#include "conv_geometry.glsl"

// Goes through a part of the coarse pixels in equal steps.
struct Walk {
  ivec3 at, by;  // As (row, column, image).
  int left, step;
};

Walk walk_from(int part, int first, int step) {
  const int start = part * args.part_length;
  return Walk(position_of(start + first, max(OUTPUTS, 1)), position_of(step, max(OUTPUTS, 1)),
              min(args.part_length, args.pixels - start) - first, step);
}

void advance(inout Walk walk) {
  walk.at = moved(walk.at, walk.by, OUTPUTS);
  walk.left -= walk.step;
}

// Where a tap meets the fine image.
ivec2 met_by(Walk walk, ivec2 tap) { return ORIGIN + walk.at.xy * STRIDE + tap * DILATION; }
