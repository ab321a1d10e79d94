// What a chunk adds to the state, and by how much the state decays over it.
#define LEFT_TURNED false
#define RIGHT_TURNED false
#define SCALED RIGHT
#include "ssd_tile.glsl"

void main() {
  const uint down = ceil_div(args.states, ROWS);
  const Piece piece = piece_at(WORKGROUP / down);
  const int first_state = int(WORKGROUP % down) * ROWS;

  const int t = LOCAL;
  const vec2 own = step_of(piece, t);
  float onward = own.y;  // The product of the decays from step t on.
  scales[t] = onward;
  for (int span = 1; span < ROWS; span *= 2) {
    barrier();
    if (t + span < ROWS) onward *= scales[t + span];
    barrier();
    scales[t] = onward;
  }
  barrier();
  const float later = t + 1 < ROWS ? scales[min(t + 1, ROWS - 1)] : 1;
  barrier();
  scales[t] = own.x * later;
  if (t == 0 && piece.channel == 0 && first_state == 0) store(DECAYS, piece.index, onward);

  const Operand b = advanced(B, BY_STEP(args.strides_B, piece.batch, piece.first, piece.group) + first_state);
  clear_sums();
  accumulate(Matrix(b, args.strides_B[1], piece.steps, args.states - first_state), piece.x, piece.steps);
  [[unroll]] for (int i = 0; i < 16; ++i) {
    const int state = first_state + row_of(i / 2);
    if (state < args.states && column_of(i % 2) < piece.channels) {
      store4(piece.states, Index(state) * args.channels + column_of(i % 2), sums[i / 2][i % 2]);
    }
  }
}
