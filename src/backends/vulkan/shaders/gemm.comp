// The general matrix product: any strides, any dtype or FORMAT, and no operand is rounded.
#include "product.glsl"
#ifdef FORMAT
const int DEPTH = 32;
#else
const int DEPTH = 16;
#endif
#include "tile.glsl"

const int LEFT_LOADS = TILE_ROWS * DEPTH / THREADS;
const int RIGHT_LOADS = TILE_COLUMNS * DEPTH / THREADS;

Index next_k = 0;
Sum held[LEFT_LOADS + RIGHT_LOADS];

// Load `n` of this thread, as (i, k) in a matrix [i, k]. Threads follow its unit stride.
ivec2 own_element(int n, int width, Index k_stride) {
  const int e = n * THREADS + THREAD;
  return k_stride == 1 ? ivec2(e / DEPTH, e % DEPTH) : ivec2(e % width, e / width);
}

Sum read(Operand matrix, ivec2 at, int count, Index i_stride, Index k_stride) {
  if (at.x >= count || at.y >= int(min(args.k - next_k, DEPTH))) return Sum(0);
  const Index offset = at.x * i_stride + (next_k + at.y) * k_stride;
#if INTEGERS
  return int(load_integer(matrix, offset));
#else
  return load(matrix, offset);
#endif
}

#ifdef FORMAT
Group held_group;

void fetch_columns() {
  held_group = load_group(first_column + min(THREAD / 4, tile_columns - 1), int(next_k >> 5));
}

void stage_columns() {
  [[unroll]] for (int i = 0; i < 2; ++i) {
    const int word = THREAD % 4 * 2 + i;
    const vec4 weights = decode(held_group, word);
    [[unroll]] for (int e = 0; e < 4; ++e) put(RIGHT, 4 * word + e, THREAD / 4, weights[e]);
  }
}
#else
void fetch_columns() {
  [[unroll]] for (int n = 0; n < RIGHT_LOADS; ++n) {
    held[LEFT_LOADS + n] = read(advanced(WEIGHTS, b_offset), own_element(n, TILE_COLUMNS, args.b_strides[0]),
                                tile_columns, args.b_strides[1], args.b_strides[0]);
  }
}

void stage_columns() {
  [[unroll]] for (int n = 0; n < RIGHT_LOADS; ++n) {
    const ivec2 at = own_element(n, TILE_COLUMNS, args.b_strides[0]);
    put(RIGHT, at.y, at.x, held[LEFT_LOADS + n]);
  }
}
#endif

void fetch() {
  [[unroll]] for (int n = 0; n < LEFT_LOADS; ++n) {
    held[n] = read(advanced(X, a_offset), own_element(n, TILE_ROWS, args.a_strides[1]), live_rows,
                   args.a_strides[0], args.a_strides[1]);
  }
  fetch_columns();
  next_k += DEPTH;
}

void stage() {
  [[unroll]] for (int n = 0; n < LEFT_LOADS; ++n) {
    const ivec2 at = own_element(n, TILE_ROWS, args.a_strides[1]);
    put(LEFT, at.y, at.x, held[n]);
  }
  stage_columns();
}

void main() {
#ifdef FORMAT
  load_book();
#endif
  find_tile();
  multiply_tile(live_rows > 0 ? (args.k + DEPTH - 1) >> findLSB(DEPTH) : 0l);
}
