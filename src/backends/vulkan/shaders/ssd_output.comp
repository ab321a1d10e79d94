// A chunk's y, from its own steps and from the state with which it begins.
#define LEFT_TURNED true
#define RIGHT_TURNED false
#define SCALED LEFT
#include "ssd_tile.glsl"

shared vec2 deltas_and_decays[ROWS];

vec4 next_scores[DEPTH / 4];

void fetch_steps(Piece piece, int first) {
  fetch(RIGHT, piece.x, first);
  const Index chunk = (Index(piece.batch) * GROUPS + piece.group) * chunk_count() + piece.chunk;
  const Operand scores = advanced(SCORES, chunk * ROWS * ROWS + LOCAL * 4);
  [[unroll]] for (int i = 0; i < DEPTH / 4; ++i) next_scores[i] = load4(scores, (first + 4 * i) * ROWS);
}

void main() {
  const Piece piece = piece_at(WORKGROUP);
  deltas_and_decays[LOCAL] = step_of(piece, LOCAL);

  // Each thread weighs one row of the scores, from its own step back to the start.
  const int t = step_at(LOCAL);
  float decay = 1;
  fetch_steps(piece, (piece.steps - 1) / DEPTH * DEPTH);
  clear_sums();
  [[unroll]] for (int first = ROWS - DEPTH; first >= 0; first -= DEPTH) {
    if (first < piece.steps) {
      barrier();
      [[unroll]] for (int k = DEPTH - 1; k >= 0; --k) {
        const vec2 step = deltas_and_decays[first + k];
        left[k][LOCAL >> 2][LOCAL & 3] = decay * step.x * next_scores[k / 4][k % 4];
        if (first + k <= t) decay *= step.y;
      }
      stage(RIGHT, X.type, first);
      barrier();
      if (first > 0) fetch_steps(piece, first - DEPTH);
      multiply(first / DEPTH);
    }
  }
  scales[LOCAL] = decay;

  const Operand c = advanced(C, BY_STEP(args.strides_C, piece.batch, piece.first, piece.group));
  accumulate(Matrix(c, args.strides_C[1], piece.steps, args.states),
             Matrix(piece.states, args.channels, args.states, piece.channels), args.states);
  const Operand y = advanced(Y, BY_STEP(args.strides_Y, piece.batch, piece.first, piece.head) + piece.channel);
  [[unroll]] for (int i = 0; i < 16; ++i) {
    const int step = step_at(row_of(i / 2));
    if (step < piece.steps && column_of(i % 2) < piece.channels) {
      store4(y, step * args.strides_Y[1] + column_of(i % 2), sums[i / 2][i % 2]);
    }
  }
}
