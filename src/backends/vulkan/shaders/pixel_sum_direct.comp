// A `gpu::DirectSum`.
#include "pixel_sum.glsl"

Real pixel_of(Operand image, ivec2 size, Index plane, ivec2 at) {
  return load(image, (plane * size.x + at.x) * size.y + at.y);
}

void main() {
  const ivec3 tap = position_of(WORKGROUP, TAPS);
  const int all_rows = args.groups * args.rows;
  const ivec3 own = position_of(tap.z, ivec2(all_rows, args.channels));  // Row, channel and part.
  const Index channel = Index(own.x / args.rows) * args.channels + own.y;
  precise Real sum = 0;
  for (Walk walk = walk_from(own.z, THREAD, THREADS); walk.left > 0; advance(walk)) {
    const Index image = walk.at.z;
    const ivec2 at = met_by(walk, tap.xy);
    // For a bias, the fine image has no pixels and is all padding.
    Real met = args.padding_value;
    if (inside_image(at)) met = pixel_of(FINE, INPUTS, image * args.groups * args.channels + channel, at);
    sum = fma(pixel_of(COARSE, OUTPUTS, image * all_rows + own.x, walk.at.xy), met, sum);
  }
  sum = workgroup_sum(sum);
  if (THREAD == 0) store(SUMS, WORKGROUP, sum);
}
