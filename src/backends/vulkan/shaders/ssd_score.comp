// Half of a chunk's c[t] b[s], stored as [s / 4, place of t, 4].
#define LEFT_TURNED true
#define RIGHT_TURNED true
#define SCALED -1
#include "ssd_tile.glsl"

void main() {
  const uint group = WORKGROUP / 2 / chunk_count() % GROUPS;
  const uint batch = WORKGROUP / 2 / chunk_count() / GROUPS;
  const int t = int(WORKGROUP / 2 % chunk_count()) * ROWS;
  const int s = t + int(WORKGROUP % 2) * COLUMNS;
  const Operand c = advanced(C, BY_STEP(args.strides_C, batch, t, group));
  const Operand b = advanced(B, BY_STEP(args.strides_B, batch, s, group));
  clear_sums();
  accumulate(Matrix(c, args.strides_C[1], args.steps - t, args.states),
             Matrix(b, args.strides_B[1], args.steps - s, args.states), args.states);
  const Operand scores = advanced(SCORES, Index(WORKGROUP) * ROWS * COLUMNS);
  [[unroll]] for (int i = 0; i < 16; ++i) {
    store4(scores, column_of(i % 2) * ROWS + row_of(i / 2) * 4, sums[i / 2][i % 2]);
  }
}
