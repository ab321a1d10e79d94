// A convolution as a matrix product, of the runs that conv_channels.comp made: out channels of one
// group, by pixels of all images. With MATRIX_TYPE they are halves, for cooperative matrices.
#include "conv.glsl"
#ifdef MATRIX_TYPE
#include "tile_cooperative.glsl"
const int RUNS = STEP / 8;
#else
#define Sum float
#define Sum4 vec4
const int DEPTH = 16, RUNS = 4;
#include "tile.glsl"
#endif

// In each step a thread fetches the same run, for some out channels and some pixels.
const int APART = THREADS / RUNS;
const int CHANNELS = TILE_ROWS / APART, PIXELS = TILE_COLUMNS / APART;

int group, first_channel, first_pixel;
ivec3 tap, tap_step;  // As (row, column, block of channels).
uint starts[CHANNELS + PIXELS];
ivec2 corners[PIXELS];
uvec4 held[CHANNELS + PIXELS];

uvec4 run_at(Operand runs, uint index, bool live) {
  return live ? Bits128(runs.address + 16 * uint64_t(index)).value : uvec4(0);
}

void fetch() {
  const bool deep = tap.z < args.blocks;
  const ivec2 stored = FIRST_TAP + tap.xy * TAP_STEP;
  const uint in_w = tap.z * args.w_block + stored.x * args.w_row + stored.y;
  [[unroll]] for (int n = 0; n < CHANNELS; ++n) held[n] = run_at(W, starts[n] + in_w, deep);
  const ivec2 reach = tap.xy * DILATION;
  const uint in_x = tap.z * args.x_block + reach.x * INPUTS.y + reach.y;
  [[unroll]] for (int n = 0; n < PIXELS; ++n) {
    held[CHANNELS + n] = run_at(X, starts[CHANNELS + n] + in_x, deep && inside_image(corners[n] + reach));
  }
  tap = moved(tap, tap_step, TAPS);
}

void stage() {
  [[unroll]] for (int n = 0; n < CHANNELS + PIXELS; ++n) {
    const int side = n < CHANNELS ? LEFT : RIGHT;
    const int own = n < CHANNELS ? n : n - CHANNELS;
#ifdef MATRIX_TYPE
    put(side, own, held[n]);
#else
    [[unroll]] for (int e = 0; e < 4; ++e) {
      put(side, THREAD % RUNS * 4 + e, THREAD / RUNS + own * APART, uintBitsToFloat(held[n][e]));
    }
#endif
  }
}

int result_count;
Index result_offsets[4];

void begin_columns(int column) {
  result_count = args.pixels - first_pixel - column;
  ivec3 pixel = position_of(first_pixel + column, OUTPUTS);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    result_offsets[i] = output_offset(pixel);
    pixel = moved(pixel, ivec3(0, 1, 0), OUTPUTS);
  }
}

void write_results(int row, vec4 sums) {
  if (first_channel + row >= args.out_channels || result_count <= 0) return;
  const int channel = group * args.out_channels + first_channel + row;
  const Operand plane = advanced(Y, channel * args.y_strides[1]);
  sums += bias_of(channel);
  if (args.y_in_runs == 1) {
    store4(plane, result_offsets[0], sums);
    return;
  }
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (i < result_count) store(plane, result_offsets[i], sums[i]);
  }
}

void main() {
  const ivec3 tile = position_of(WORKGROUP, ivec2(ceil_div(args.pixels, TILE_COLUMNS), ceil_div(args.out_channels, TILE_ROWS)));
  first_pixel = tile.x * TILE_COLUMNS;
  first_channel = tile.y * TILE_ROWS;
  group = tile.z;
  tap = position_of(THREAD % RUNS, max(TAPS, 1));
  tap_step = position_of(RUNS, max(TAPS, 1));

  // Lines past the end repeat others, and their sums are dropped.
  [[unroll]] for (int n = 0; n < CHANNELS; ++n) {
    const int channel = min(first_channel + THREAD / RUNS + n * APART, args.out_channels - 1);
    starts[n] = group * args.blocks * args.w_block + channel * args.w_channel;
  }
  ivec3 pixel = position_of(first_pixel + THREAD / RUNS, OUTPUTS);
  const ivec3 apart = position_of(APART, OUTPUTS);
  [[unroll]] for (int n = 0; n < PIXELS; ++n) {
    corners[n] = ORIGIN + pixel.xy * STRIDE;
    starts[CHANNELS + n] = group * args.blocks * args.x_block +
                           (min(pixel.z, args.batch - 1) * INPUTS.x + corners[n].x) * INPUTS.y + corners[n].y;
    pixel = moved(pixel, apart, OUTPUTS);
  }
  multiply_tile(ceil_div(args.blocks * TAPS.x * TAPS.y, RUNS));
}
