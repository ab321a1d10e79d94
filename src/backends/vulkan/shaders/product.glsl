// What the matrix products share: where a workgroup's tile lies, and how its sums become results.
// Only plain weights come with BIAS_ROW and LIVE_ROWS, and perhaps with an EPILOGUE.
#ifdef FORMAT
#include "groups.glsl"
#else
#include "common.glsl"
#endif
#ifdef EPILOGUE
#include "math.glsl"
#endif

#if INTEGERS
#define Sum int
#define Sum4 ivec4
#else
#define Sum Real
#define Sum4 Real4
#endif

// SPLITS workgroups may share the depth of a tile.
#ifndef SPLITS
#define SPLITS 1
#endif
#define TILE (WORKGROUP / SPLITS)
#define SPLIT int(WORKGROUP % SPLITS)

// The tile's product, and its first row and column there.
uint product;
Index first_row, first_column;
// How many of its rows exist, how many of those count, and how many columns exist.
int tile_rows, live_rows, tile_columns;
// Where it begins in each operand.
Index a_offset, b_offset, y_offset;

void find_tile() {
  const uint down = uint((args.m + TILE_ROWS - 1) >> findLSB(TILE_ROWS));
  const uint across = uint((args.n + TILE_COLUMNS - 1) >> 5) / (TILE_COLUMNS / 32);
  first_row = Index(TILE % down) * TILE_ROWS;
  first_column = Index(TILE / down % across) * TILE_COLUMNS;
#if WHOLE_TILES
  // A tile at an edge moves back, and repeats some of its neighbour's results.
  first_row = min(first_row, args.m - TILE_ROWS);
  first_column = min(first_column, args.n - TILE_COLUMNS);
#endif
  product = TILE / down / across;
  tile_columns = int(min(args.n - first_column, TILE_COLUMNS));
  live_rows = tile_rows = int(min(args.m - first_row, TILE_ROWS));
#ifdef LIVE_ROWS
  const Index rows = args.rows_type < 0 ? args.m : load_integer(Operand(LIVE_ROWS.address, args.rows_type), 0);
  if (rows < 0 || rows > args.m) report_fault();
  live_rows = int(clamp(rows, first_row, first_row + tile_rows) - first_row);
#endif

  a_offset = first_row * args.a_strides[0];
  b_offset = first_column * args.b_strides[1];
  y_offset = first_row * args.y_strides[0] + first_column * args.y_strides[1];
  // Each batch axis is its extent, and its strides in a, b and y.
  uint rest = product;
  [[unroll]] for (int axis = 0; axis < BATCH_RANK; ++axis) {
    const uint extent = uint(args.batch[4 * axis]);
    a_offset += rest % extent * args.batch[4 * axis + 1];
    b_offset += rest % extent * args.batch[4 * axis + 2];
    y_offset += rest % extent * args.batch[4 * axis + 3];
    rest /= extent;
  }
}

Real bias_at(int column) {
#ifdef BIAS_ROW
  const Index at = (first_column + min(column, tile_columns - 1)) * args.bias_stride;
  if (args.biased == 1) return load(BIAS_ROW, at);
#endif
  return 0;
}

Real finished(int row, Real sum) {
  if (row >= live_rows) return 0;
#ifdef EPILOGUE
#define T Real
  const T x[1] = {sum};
  EPILOGUE
#else
  return sum;
#endif
}

int result_column;
Real4 result_bias;

void begin_columns(int column) {
  result_column = column;
  [[unroll]] for (int i = 0; i < 4; ++i) result_bias[i] = bias_at(column + i);
}

void write_results(int row, Sum4 sums) {
  if (row >= tile_rows) return;
  const Operand line = advanced(Y, y_offset + row * args.y_strides[0]);
#if INTEGERS
  for (int i = 0; i < min(4, tile_columns - result_column); ++i) {
    store_bits(line, (result_column + i) * args.y_strides[1],
               uint(clamp(sums[i], args.least, args.most)));
  }
#else
#ifdef SCALES
  sums *= load(SCALES, product * args.m + first_row + row);
#endif
#ifndef FORMAT
  [[unroll]] for (int i = 0; i < 4; ++i) sums[i] = finished(row, sums[i] + result_bias[i]);
#endif
  write_run(line, result_column, tile_columns, args.y_strides[1], sums);
#endif
}
