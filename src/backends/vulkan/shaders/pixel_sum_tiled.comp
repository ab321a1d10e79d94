// A `gpu::TiledSum`, of the runs that conv_channels.comp made. With MATRIX_TYPE they are halves, for
// cooperative matrices. A thread always fetches the same run of a line across the tile, at pixels
// that are evenly spaced.
#include "pixel_sum.glsl"
#ifdef MATRIX_TYPE
#include "tile_cooperative.glsl"
const int RUN = 8;
#else
#define Sum float
#define Sum4 vec4
const int DEPTH = 16, STEP = DEPTH, RUN = 4;
#include "tile.glsl"
#endif

const ivec2 IN_LINE = ivec2(TILE_ROWS, TILE_COLUMNS) / RUN;
const ivec2 APART = THREADS / IN_LINE;
const ivec2 HELD = STEP / APART;

int product;
ivec2 corner;  // The tile's first row and column.
ivec2 tap;

// For each side:
Walk walks[2];
bool exists[2];
uint first_planes[2];
uvec4 held[HELD.x + HELD.y];

void fetch_run(int n) {
  const int side = n < HELD.x ? LEFT : RIGHT;
  const ivec2 size = side == LEFT ? OUTPUTS : INPUTS;
  const ivec2 at = side == LEFT ? walks[side].at.xy : met_by(walks[side], tap);
  const uint run = ((first_planes[side] + walks[side].at.z) * size.x + at.x) * size.y + at.y;
  const bool live = exists[side] && walks[side].left > 0 && (side == LEFT || inside_image(at));
  held[n] = live ? Bits128((side == LEFT ? COARSE : FINE).address + 16 * uint64_t(run)).value : uvec4(0);
  advance(walks[side]);
}
void fetch() { CALL_EACH(fetch_run, HELD.x + HELD.y); }

void stage_run(int n) {
  const int side = n < HELD.x ? LEFT : RIGHT;
  const int own = n < HELD.x ? n : n - HELD.x;
#ifdef MATRIX_TYPE
  put(side, own, held[n]);
#else
  const int k = THREAD / IN_LINE[side] + own * APART[side];
  if (side == LEFT) left_panel[k][THREAD % IN_LINE.x] = uintBitsToFloat(held[n]);
  if (side == RIGHT) right_panel[k][THREAD % IN_LINE.y] = uintBitsToFloat(held[n]);
#endif
}
void stage() { CALL_EACH(stage_run, HELD.x + HELD.y); }

// Four columns are neighbouring channels under one tap.
int first_channel, result_tap;

void begin_columns(int column) {
  const int run = (corner.y + column) / RUN;
  first_channel = run / (TAPS.x * TAPS.y) * RUN + column % RUN;
  result_tap = run % (TAPS.x * TAPS.y);
}

void write_results(int row, vec4 sums) {
  if (corner.x + row >= args.rows) return;
  const Index first = (Index(product) * args.rows + corner.x + row) * args.channels + first_channel;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (first_channel + i < args.channels) store(SUMS, (first + i) * (TAPS.x * TAPS.y) + result_tap, sums[i]);
  }
}

void main() {
  const ivec2 blocks = (ivec2(args.rows, args.channels) + RUN - 1) / RUN;
  const ivec3 tile = position_of(WORKGROUP, ivec2(ceil_div(blocks.y * TAPS.x * TAPS.y, IN_LINE.y), ceil_div(args.rows, TILE_ROWS)));
  corner = ivec2(tile.y * TILE_ROWS, tile.x * TILE_COLUMNS);
  product = tile.z;
  const ivec2 run = corner / RUN + THREAD % IN_LINE;
  const ivec3 in_fine = position_of(run.y, TAPS);
  const ivec2 block = ivec2(run.x, in_fine.z);
  tap = in_fine.xy;
  [[unroll]] for (int side = 0; side < 2; ++side) {
    walks[side] = walk_from(product / args.groups, THREAD / IN_LINE[side], APART[side]);
    exists[side] = block[side] < blocks[side];
    first_planes[side] = uint(product % args.groups * blocks[side] + block[side]) * args.batch;
  }
  multiply_tile(ceil_div(args.part_length, STEP));
}
