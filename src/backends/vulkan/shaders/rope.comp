// A thread turns one pair, or passes one element through. POSITIONS is optional.
#include "common.glsl"

void main() {
  const Index item = global_thread();
  const Index x_row = quotient(item, args.row_items);
  if (x_row >= args.count) return;
  locate(x_row);
  const Index pair = item - x_row * args.row_items;
  if (pair >= args.pairs) {
    store_bits(Y, at[0] + pair + args.pairs, load_bits(X, at[1] + pair + args.pairs));
    return;
  }
  const Index i = args.interleaved != 0 ? 2 * pair : pair;
  const Index j = args.interleaved != 0 ? i + 1 : i + args.pairs;
  const Real first = load(X, at[1] + i);
  const Real second = load(X, at[1] + j);
#ifdef POSITIONS
  const Index row = load_integer(POSITIONS, at[2]);
#else
  const Index row = at[2];
#endif
  if (row < 0 || row >= args.table_rows) {
    report_fault();
    return;
  }
  const Operand cosines = advanced(COS, row * args.cos_stride);
  const Operand sines = advanced(SIN, row * args.sin_stride);
  const Real first_sine = args.backward != 0 ? -load(sines, j) : load(sines, i);
  const Real second_sine = args.backward != 0 ? -load(sines, i) : load(sines, j);
  precise Real turned_first = fma(first, load(cosines, i), -second * first_sine);
  precise Real turned_second = fma(second, load(cosines, j), first * second_sine);
  store(Y, at[0] + i, turned_first);
  store(Y, at[0] + j, turned_second);
}
