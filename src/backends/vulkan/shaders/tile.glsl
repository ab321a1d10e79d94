// A tile of a matrix product, TILE_ROWS x TILE_COLUMNS, by 256 threads in plain arithmetic. Each
// output is one chain of multiply-adds along the depth, so its bits depend on nothing else.
// The shader defines DEPTH, and these functions:

// Loads the next step into registers, where it waits during the step before it.
void fetch();
// Gives those to `put`.
void stage();
// Results come in runs of four columns. This names the first, for the calls that follow.
void begin_columns(int column);
void write_results(int row, Sum4 sums);

const int LEFT = 0, RIGHT = 1;
// A thread has squares of 4 x 4 outputs, 64 apart.
const int DOWN = TILE_ROWS / 64, ACROSS = TILE_COLUMNS / 64;

// Rows are padded, so that a column's elements fall in different banks.
shared Sum4 left_panel[DEPTH][TILE_ROWS / 4 + 1];
shared Sum4 right_panel[DEPTH][TILE_COLUMNS / 4 + 1];

void put(int side, int k, int i, Sum value) {
  if (side == LEFT) left_panel[k][i >> 2][i & 3] = value;
  if (side == RIGHT) right_panel[k][i >> 2][i & 3] = value;
}

void multiply_tile(Index steps) {
  // 32 neighbours are 4 x 8 threads, whose loads each take one pass over the banks.
  const int own_row = THREAD / 64 * 4 + THREAD / 8 % 4;
  const int own_column = THREAD / 32 % 2 * 8 + THREAD % 8;
  precise Sum4 sums[4 * DOWN * ACROSS];
  [[unroll]] for (int i = 0; i < 4 * DOWN * ACROSS; ++i) sums[i] = Sum4(0);
  // The first pass only fetches, so that the code for it stands once.
  for (Index step = -1; step < steps; ++step) {
    if (step >= 0) stage();
    barrier();
    if (step + 1 < steps) fetch();
    if (step < 0) continue;
    [[unroll]] for (int k = 0; k < DEPTH; ++k) {
      [[unroll]] for (int square = 0; square < DOWN * ACROSS; ++square) {
        const Sum4 a = left_panel[k][own_row + square % DOWN * 16];
        const Sum4 b = right_panel[k][own_column + square / DOWN * 16];
        [[unroll]] for (int i = 0; i < 4; ++i) {
#if INTEGERS
          sums[4 * square + i] += a[i] * b;
#else
          sums[4 * square + i] = fma(Sum4(a[i]), b, sums[4 * square + i]);
#endif
        }
      }
    }
    barrier();
  }
  [[unroll]] for (int j = 0; j < ACROSS; ++j) {
    begin_columns(4 * own_column + 64 * j);
    [[unroll]] for (int i = 0; i < 4 * DOWN; ++i) {
      write_results(4 * own_row + i / 4 * 64 + i % 4, sums[4 * DOWN * j + i]);
    }
  }
}
