// A convolution with no tiles. A thread makes ROWS outputs, one below the other, which share each
// weight.
#include "conv.glsl"

void main() {
  const int channel = int(WORKGROUP / args.workgroups_a_channel);
  const int group = channel / args.out_channels;
  const ivec3 own = position_of(WORKGROUP % args.workgroups_a_channel * THREADS + THREAD,
                                ivec2(ceil_div(OUTPUTS.x, ROWS), OUTPUTS.y)) * ivec3(ROWS, 1, 1);
  if (own.z >= args.batch) return;

  precise Real sums[ROWS];
  [[unroll]] for (int i = 0; i < ROWS; ++i) sums[i] = 0;
  for (int c = 0; c < args.in_channels; ++c) {
    const Operand x = advanced(X, own.z * args.x_strides[0] + (group * args.in_channels + c) * args.x_strides[1]);
    const Operand w = advanced(W, group * args.w_strides[0] + channel % args.out_channels * args.w_strides[1] +
                                      c * args.w_strides[2]);
    for (ivec2 tap = ivec2(0); tap.x < TAPS.x; ++tap.x) {
      for (tap.y = 0; tap.y < TAPS.y; ++tap.y) {
        const ivec2 stored = FIRST_TAP + tap * TAP_STEP;
        const Real weight = load(w, stored.x * args.w_strides[3] + stored.y * args.w_strides[4]);
        ivec2 at = ORIGIN + own.xy * STRIDE + tap * DILATION;
        Index offset = at.x * args.x_strides[2] + at.y * args.x_strides[3];
        [[unroll]] for (int i = 0; i < ROWS; ++i) {
          sums[i] = fma(weight, inside_image(at) ? load(x, offset) : Real(0), sums[i]);
          at.x += STRIDE.x;
          offset += STRIDE.x * args.x_strides[2];
        }
      }
    }
  }
  const Real bias = bias_of(channel);
  for (int i = 0; i < ROWS; ++i) {
    if (own.x + i >= OUTPUTS.x) break;
    store(Y, channel * args.y_strides[1] + output_offset(own + ivec3(i, 0, 0)), sums[i] + bias);
  }
}
