// A row of TERMS holds `width` terms for FIRST, and may then hold as many for SECOND. A workgroup
// takes WIDE columns, and its threads share their rows.
#include "common.glsl"

shared Real by_thread[THREADS];

void main() {
  const Index columns = args.columns, column = Index(WORKGROUP) * WIDE + THREAD % WIDE;
  const Index rows = column < columns ? args.rows : 0;
  const Operand terms = Operand(TERMS.address, DOUBLE == 1 ? F64 : F32);
  precise Real sum = 0;
  for (Index row = THREAD / WIDE; row < rows; row += THREADS / WIDE) sum += load(terms, row * columns + column);
  by_thread[THREAD] = sum;
  barrier();
  if (THREAD >= WIDE || column >= columns) return;
  for (int other = WIDE; other < THREADS; other += WIDE) sum += by_thread[other + THREAD];
  if (column < args.width) store(FIRST, column, sum); else store(SECOND, column - args.width, sum);
}
