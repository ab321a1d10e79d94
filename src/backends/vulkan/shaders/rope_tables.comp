// A thread sums the gradients of one pair in a row of rope's tables, over the tokens that used it.
// POSITIONS is optional.
#include "common.glsl"

Index i;
Index j;
Real4 sums = Real4(0);

void add_token(Index sequence, Index step) {
  for (Index head = 0; head < args.heads; ++head) {
    locate((sequence * args.heads + head) * args.steps + step);
    const Real4 g = Real4(load(G, at[0] + i), load(G, at[0] + j), 0, 0).xyxy;
    const Real4 x = Real4(load(X, at[1] + i), load(X, at[1] + j), 0, 0).xyyx;
    sums += g * x;
  }
}

void main() {
  const Index row = quotient(global_thread(), args.pairs);
  if (row >= args.table_rows) return;
  i = (global_thread() - row * args.pairs) * (args.interleaved != 0 ? 2 : 1);
  j = i + (args.interleaved != 0 ? 1 : args.pairs);
  if (args.count > 0) {
    for (Index sequence = 0; sequence < args.sequences; ++sequence) {
#ifdef POSITIONS
      for (Index step = 0; step < args.steps; ++step) {
        if (load_integer(POSITIONS, sequence * args.sequence_stride + step) == row) add_token(sequence, step);
      }
#else
      add_token(sequence, row);
#endif
    }
  }
  store(DCOS, row * 2 * args.pairs + i, sums.x);
  store(DCOS, row * 2 * args.pairs + j, sums.y);
  store(DSIN, row * 2 * args.pairs + i, -sums.z);
  store(DSIN, row * 2 * args.pairs + j, sums.w);
}
