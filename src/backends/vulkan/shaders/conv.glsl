// What the convolution shaders share. Each dispatch is one phase.
#include "conv_geometry.glsl"

// In a plane's phase, for (row, column, image).
Index output_offset(ivec3 at) {
  return args.y_first + at.z * args.y_strides[0] + at.x * args.y_strides[2] + at.y * args.y_strides[3];
}

Real bias_of(int channel) { return args.biased == 1 ? load(BIAS, channel * args.bias_stride) : Real(0); }
