// The matrix product on cooperative matrices. X is halves: the call's own, or with SCALES those that
// halves.comp wrote, whose TERMS each meet the same weights. The weights are halves too, or are
// decoded to f16 on their way into shared memory. With WHOLE_TILES, no load needs its bounds checked,
// and a tile's offsets fit 32 bits.
#include "product.glsl"
#include "tile_cooperative.glsl"

int next_k = 0;
uvec4 next_left[LOADS(LEFT)];

// This thread's load `n` from a matrix [i, k] that has `count` by `depth` left, from `matrix` on.
uvec4 read(int side, int n, Operand matrix, Index i_stride, Index k_stride, int count, int depth) {
  const int line = OWN_LINE(side) + n * LINES_APART(side);
  const int first = 8 * OWN_RUN(side);
  const Index stride = ALONG(side) ? i_stride : k_stride;
  if (WHOLE_TILES == 1) return Bits128(matrix.address + uint(2 * (line * int(stride) + first))).value;
  if ((ALONG(side) ? line : first) >= count || (ALONG(side) ? first : line) >= depth) return uvec4(0);
  return Bits128(address_of(matrix, line * stride + first)).value;
}

#ifdef FORMAT
const int GROUP_LOADS = max(LOADS(RIGHT) / 4, 1);
Group next_right[GROUP_LOADS];

void fetch_weights(int k) {
  [[unroll]] for (int n = 0; n < GROUP_LOADS; ++n) {
    const int item = n * THREADS + THREAD;
    // A group past the end repeats the last one, and meets zeros.
    next_right[n] = load_group(min(int(first_column) + item / (STEP / 32), args.weight_rows - 1),
                               min(k / 32 + item % (STEP / 32), args.groups - 1));
  }
}

void stage_weights() {
  [[unroll]] for (int n = 0; n < GROUP_LOADS; ++n) {
    const int item = n * THREADS + THREAD;
    if (LOADS(RIGHT) < 4 && item >= TILE_COLUMNS * STEP / 32) break;
    [[unroll]] for (int run = 0; run < 4; ++run) {
      const vec4 low = decode(next_right[n], 2 * run);
      const vec4 high = decode(next_right[n], 2 * run + 1);
      put_at(slot_of(RIGHT, item / (STEP / 32), item % (STEP / 32) * 4 + run),
             uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw)));
    }
  }
}
#else
uvec4 next_right[LOADS(RIGHT)];

void fetch_weights(int k) {
  const Operand matrix = advanced(WEIGHTS, b_offset + k * args.b_strides[0]);
  [[unroll]] for (int n = 0; n < LOADS(RIGHT); ++n) {
    next_right[n] = read(RIGHT, n, matrix, args.b_strides[1], args.b_strides[0], tile_columns, int(args.k) - k);
  }
}

void stage_weights() {
  [[unroll]] for (int n = 0; n < LOADS(RIGHT); ++n) put(RIGHT, n, next_right[n]);
}
#endif

void fetch() {
  [[unroll]] for (int n = 0; n < LOADS(LEFT); ++n) {
#ifdef SCALES
    const Operand rows = advanced(X, (product * args.m + first_row) * (TERMS * args.x_depth) + next_k);
    next_left[n] = read(LEFT, n, rows, TERMS * args.x_depth, 1, tile_rows, STEP);
#else
    next_left[n] = read(LEFT, n, advanced(X, a_offset + next_k * args.a_strides[1]), args.a_strides[0],
                        args.a_strides[1], live_rows, args.x_depth - next_k);
#endif
  }
  fetch_weights(TERMS == 2 && next_k >= args.x_depth ? next_k - args.x_depth : next_k);
  next_k += STEP;
}

void stage() {
  [[unroll]] for (int n = 0; n < LOADS(LEFT); ++n) put(LEFT, n, next_left[n]);
  stage_weights();
}

void main() {
#ifdef FORMAT
  load_book();
#endif
  find_tile();
  const int steps = live_rows > 0 ? ceil_div(TERMS * args.x_depth, STEP) : 0;
  next_k = steps * SPLIT / SPLITS * STEP;
  multiply_tile(steps * (SPLIT + 1) / SPLITS - steps * SPLIT / SPLITS);
}
