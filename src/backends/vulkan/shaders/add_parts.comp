// A `gpu::SumOfParts`. Each of a result's lanes adds up some of its parts, and the lanes then meet
// in a tree.
#include "common.glsl"

shared Real totals[THREADS];

void main() {
  const int width = THREADS / args.lanes;
  const int lane = THREAD / width;
  const Index i = Index(WORKGROUP) * width + THREAD % width;
  precise Real total = 0;
  if (i < args.count) {
    const Operand sums = advanced(SUMS, i + quotient(i, args.inner) * (args.parts - 1) * args.inner);
    for (Index part = lane; part < args.parts; part += args.lanes) total += load(sums, part * args.inner);
  }
  for (int apart = args.lanes / 2; apart > 0; apart /= 2) {
    totals[THREAD] = total;
    barrier();
    if (lane < apart) total += totals[THREAD + apart * width];
    barrier();
  }
  if (lane == 0 && i < args.count) {
    store(OUT, args.first + i + quotient(i, args.run) * (args.stride - args.run), total);
  }
}
