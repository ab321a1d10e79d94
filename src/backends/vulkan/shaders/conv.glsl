// What the convolution shaders share. Each dispatch is one phase, with an `ops::ConvAxis` for the
// height in the x of each vector, and for the width in its y.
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

// In a plane's phase, for (row, column, image).
Index output_offset(ivec3 at) {
  return args.y_first + at.z * args.y_strides[0] + at.x * args.y_strides[2] + at.y * args.y_strides[3];
}

Real bias_of(int channel) { return args.biased == 1 ? load(BIAS, channel * args.bias_stride) : Real(0); }
